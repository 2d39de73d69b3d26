# Writes OUTPUT, a C file that defines BUILD_ID as a hash of everything under ROOT/src. As it is a file of its own, a new
# id recompiles nothing else.
file(GLOB_RECURSE sources RELATIVE ${ROOT} ${ROOT}/src/*.c ${ROOT}/src/*.h ${ROOT}/src/*.def)
set(hashes "")
foreach(source ${sources})
  file(SHA256 ${ROOT}/${source} hash)
  string(APPEND hashes "${source} ${hash}\n")
endforeach()
string(SHA256 id "${hashes}")
file(WRITE ${OUTPUT} "#include \"base/build_id.h\"\n\nconst char BUILD_ID[] = \"${id}\";\n")
