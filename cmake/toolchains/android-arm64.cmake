# Cross-compiles libjaxqnn, its JNI layer and jax-qnn-run for phones, with the NDK that ANDROID_NDK_HOME names.
if(NOT EXISTS "$ENV{ANDROID_NDK_HOME}/build/cmake/android.toolchain.cmake")
  message(FATAL_ERROR "Set ANDROID_NDK_HOME to the folder of an Android NDK")
endif()
set(ANDROID_ABI arm64-v8a)
set(ANDROID_PLATFORM android-30)
set(ANDROID_STL none)
set(ANDROID_SUPPORT_FLEXIBLE_PAGE_SIZES ON) # newer phones have pages of 16 KB
include("$ENV{ANDROID_NDK_HOME}/build/cmake/android.toolchain.cmake")
