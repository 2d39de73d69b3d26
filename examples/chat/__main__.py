"""The command line: python -m examples.chat MODEL [--bundle FILE] [--genie FOLDER]"""

import argparse
import io
import sys
from pathlib import Path

from . import Conversation, Sampler, export_bundle, export_genie, load
from .model import SCHEMES

NEW_CONVERSATION = "/new"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Chats with a Llama-family model on Qualcomm's NPU, or exports it. Each line of the standard input "
        f"is a message, and {NEW_CONVERSATION} starts a new conversation."
    )
    add = parser.add_argument
    add("model", help="a folder, a GGUF file, or on Hugging Face OWNER/MODEL or OWNER/MODEL/FILE.gguf")
    add("--context", type=int, default=1024, help="the most tokens in a conversation (%(default)s)")
    add("--chunk", type=int, help="how many tokens of a prompt one step reads (128, or half of a small context)")
    add("--scheme", choices=SCHEMES, default="float", help="how to quantize (%(default)s)")
    add("--calibration", type=Path, metavar="FILE", help="typical text in UTF-8, which w8a16, w4a16 and auto need")
    add("--max-error", type=float, help="give sensitive layers more bits until this relative error is met")
    add("--soc", help='the chip, such as "8 Gen 3"; `jax-qnn chips` lists them')
    add("--tune", choices=("quick", "full", "off"), help="how long to search for the cheapest graphs")
    add("--memory-gb", type=float, help="the memory that compiling may take (all that is available)")
    add = parser.add_argument_group("chatting").add_argument
    add("--device", choices=("npu", "cpu"), default="npu", help="cpu is the reference (%(default)s)")
    add("--system", help="the system prompt")
    add("--max-tokens", type=int, help="the longest answer")
    add("--temperature", type=float, default=Sampler.temperature, help="0 takes the likeliest token (%(default)s)")
    add("--top-k", type=int, default=Sampler.top_k, help="draw among so many tokens; 0 for all (%(default)s)")
    add("--top-p", type=float, default=Sampler.top_p, help="and among the fewest with this chance (%(default)s)")
    add("--seed", type=int, default=Sampler.seed, help="of the draws (%(default)s)")
    add = parser.add_argument_group("exporting, in place of chatting").add_argument
    add("--bundle", type=Path, metavar="FILE", help="write a bundle for chat.c")
    add("--no-host-weights", action="store_true", help="a smaller bundle, in which the host cannot take over")
    add("--genie", type=Path, metavar="FOLDER", help="write a folder for Qualcomm's Genie")
    add("--no-share-weights", action="store_true", help="a larger folder, which the simulator can load")
    return parser


def _read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} is not UTF-8: {error}") from None


def _chat(conversation: Conversation, max_tokens: int | None) -> bool:
    """Returns whether every message was answered in full. A refused one does not end the chat."""
    lines, is_whole = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape"), True
    while True:
        if lines.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := lines.readline()):
            return is_whole
        if line.strip() == NEW_CONVERSATION:
            conversation.reset()
        elif line.strip():
            try:
                answer = conversation.say(line.removesuffix("\n"), max_tokens)
                try:
                    for text in answer:
                        print(text, end="", flush=True)
                finally:
                    print(flush=True)
            except ValueError as error:
                print(f"error: {error}", file=sys.stderr)
                is_whole = False


def _run(arguments: argparse.Namespace) -> bool:
    sampler = Sampler(arguments.temperature, arguments.top_k, arguments.top_p, arguments.seed)
    if arguments.genie and not arguments.bundle and arguments.system is not None:
        raise ValueError("a folder for Genie holds no system prompt; give it with each prompt")
    names = "context", "chunk", "scheme", "max_error", "memory_gb", "soc", "tune"
    settings = {name: getattr(arguments, name) for name in names}
    model = load(arguments.model, calibration=arguments.calibration and _read_text(arguments.calibration), **settings)
    if arguments.bundle:
        manifest = export_bundle(model, arguments.bundle, arguments.system, sampler, not arguments.no_host_weights)
        print(f"wrote {arguments.bundle}: {manifest['bytes'] / 1e6:,.1f} MB")
    if arguments.genie:
        manifest = export_genie(model, arguments.genie, sampler, not arguments.no_share_weights)
        print(f"wrote {arguments.genie}: {manifest['bytes'] / 1e6:,.1f} MB")
    if arguments.bundle or arguments.genie:
        return True
    return _chat(Conversation(model, arguments.system, sampler, arguments.device), arguments.max_tokens)


def main(argv: list[str] | None = None) -> int:
    try:
        return 0 if _run(_parser().parse_args(argv)) else 1
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
