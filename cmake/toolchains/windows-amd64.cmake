# Cross-compiles with Debian's gcc-mingw-w64-x86-64-posix.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)

# Debian's compiler links the old msvcrt.dll. Python and Qualcomm's libraries use the Universal C Runtime, and with it
# we share their environment and their standard streams.
set(CMAKE_C_FLAGS_INIT "-D_UCRT -D__MSVCRT_VERSION__=0xE00")
set(libraries "-Wl,--start-group -lwinpthread -lmingw32 -lgcc -lgcc_eh -lucrt -lmingwex -Wl,--end-group")
set(old_name "-Wl,--undefined=__intrinsic_setjmpex,--defsym=_setjmp=__intrinsic_setjmpex") # which winpthread calls
set(CMAKE_C_STANDARD_LIBRARIES "-nodefaultlibs ${old_name} ${libraries} -ladvapi32 -lkernel32" CACHE STRING "")
