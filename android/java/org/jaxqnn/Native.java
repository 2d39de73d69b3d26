package org.jaxqnn;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** The methods of android/jni/jax_qnn_jni.c. A shrinker must keep this class whole. */
final class Native {
  static final int INPUTS = 0, OUTPUTS = 1, STATES = 2;

  static {
    System.loadLibrary("jaxqnn_jni");
  }

  private Native() {}

  /** Called from C. */
  private static void fail(int code, byte[] message) {
    throw new JaxQnnException(code, new String(message, StandardCharsets.UTF_8));
  }

  static native long open(byte[] words);
  static native long function(long model, int index);
  static native String functionName(long function);
  static native long port(long owner, int kind, int index);
  static native String portName(long port);
  static native String portType(long port);
  static native long[] portShape(long port);
  static native long portBytes(long port);
  static native long createState(long model);
  static native void resetState(long state);
  static native void copyState(long state, int index, long port, ByteBuffer buffer, boolean writes);
  static native long createCall(long function);
  static native void bind(long call, int kind, int index, long port, ByteBuffer buffer);
  static native void run(long call, long state);
  static native void cancel(long call);
  static native long launches(long call);
  static native long hostRuns(long call);
  static native void destroyModel(long model);
  static native void destroyState(long state);
  static native void destroyCall(long call);
}
