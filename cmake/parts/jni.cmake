# The native half of android/java. The NDK has jni.h among its own headers; elsewhere it comes with a JDK.
option(JAX_QNN_JNI "Build libjaxqnn_jni, for Java and Kotlin" ${ANDROID})
if(JAX_QNN_JNI)
  add_library(jaxqnn_jni SHARED android/jni/jax_qnn_jni.c)
  target_link_libraries(jaxqnn_jni PRIVATE jaxqnn)
  target_compile_options(jaxqnn_jni PRIVATE -Wno-missing-prototypes) # the prototypes are in Native.java
  if(NOT ANDROID)
    find_package(JNI REQUIRED COMPONENTS JVM)
    target_include_directories(jaxqnn_jni SYSTEM PRIVATE ${JAVA_INCLUDE_PATH} ${JAVA_INCLUDE_PATH2})
  endif()
endif()
