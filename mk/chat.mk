# examples/chat. See docs/llm.md.
.PHONY: test-chat

# Every run of pytest collects tests/chat, whichever tests it then selects.
$(call needs,test): | $(call needs,chat)

# Its C program, and a pretrained model, which takes some minutes on the simulator.
test-chat: build $(call needs,test)
	@$(call debian,pcre2-config,libpcre2-dev)
	$(PYTEST) -m chat -rP tests/chat $(ARGS)
