package org.jaxqnn;

/** A failure of libjaxqnn. */
public final class JaxQnnException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** One of the codes in jax_qnn.h. */
  public final int code;

  JaxQnnException(int code, String message) {
    super(message);
    this.code = code;
  }
}
