package org.jaxqnn;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;

/**
 * A file from jax_qnn.export, opened with libjaxqnn. A model, a call and a state may be closed in any order, and each is
 * safe from any thread. Runs of one call, or on one state, take turns.
 *
 * <pre>{@code
 * try (Model model = new Model(path); Model.Call call = model.function("classify").newCall()) {
 *   call.input(0).put(frame);
 *   call.run();
 *   float best = call.output(0).getFloat();
 * }
 * }</pre>
 */
public final class Model implements AutoCloseable {
  /** The shapes of one function have the same name. */
  public final List<Function> functions;

  /** The arrays that a {@link State} holds. */
  public final List<Port> state;

  private long handle;

  public Model(String path) {
    this(path, Collections.emptyMap());
  }

  /** The options are those of a runtime and of a model in jax_qnn.h, such as "npu" and "library_dir". */
  public Model(String path, Map<String, String> options) {
    StringBuilder words = new StringBuilder(word(path));
    options.forEach((name, value) -> words.append(word(name)).append(word(value)));
    handle = Native.open(words.append('\0').toString().getBytes(StandardCharsets.UTF_8));
    List<Function> found = new ArrayList<>();
    for (long each; (each = Native.function(handle, found.size())) != 0; ) found.add(new Function(each));
    functions = Collections.unmodifiableList(found);
    state = ports(handle, Native.STATES);
  }

  /** The one function of that name. For one with several shapes, choose among {@link #functions}. */
  public Function function(String name) {
    List<Function> found = new ArrayList<>(functions);
    found.removeIf(function -> !function.name.equals(name));
    if (found.size() == 1) return found.get(0);
    throw new IllegalArgumentException("the model has " + found.size() + " functions called " + name);
  }

  /** All zeros. */
  public synchronized State newState() {
    return new State(Native.createState(open(handle)));
  }

  @Override
  public synchronized void close() {
    Native.destroyModel(handle);
    handle = 0;
  }

  private static String word(String text) {
    if (text.isEmpty() || text.indexOf('\0') >= 0) throw new IllegalArgumentException("not a path or option: " + text);
    return text + '\0';
  }

  private static long open(long handle) {
    if (handle == 0) throw new IllegalStateException("it is closed");
    return handle;
  }

  private static List<Port> ports(long owner, int kind) {
    List<Port> found = new ArrayList<>();
    for (long each; (each = Native.port(owner, kind, found.size())) != 0; ) found.add(new Port(each));
    return Collections.unmodifiableList(found);
  }

  /** An array in JAX's own type and shape, dense and row-major. */
  public static final class Port {
    public final String name;
    /** NumPy's name, such as "float32". */
    public final String dtype;
    public final long bytes;
    private final long[] shape;
    private final long handle;

    private Port(long handle) {
      this.handle = handle;
      name = Native.portName(handle);
      dtype = Native.portType(handle);
      shape = Native.portShape(handle);
      bytes = Native.portBytes(handle);
    }

    public long[] shape() {
      return shape.clone();
    }

    private ByteBuffer newBuffer() {
      return ByteBuffer.allocateDirect(Math.toIntExact(bytes)).order(ByteOrder.nativeOrder());
    }
  }

  public final class Function {
    public final String name;
    public final List<Port> inputs, outputs;
    private final long handle;

    private Function(long handle) {
      this.handle = handle;
      name = Native.functionName(handle);
      inputs = ports(handle, Native.INPUTS);
      outputs = ports(handle, Native.OUTPUTS);
    }

    /** The first one loads the function's graphs on the NPU. */
    public Call newCall() {
      synchronized (Model.this) {
        open(Model.this.handle);
        return new Call(this);
      }
    }
  }

  /** What a model keeps from call to call, such as a KV cache. Its arrays go by their position in {@link #state}. */
  public final class State implements AutoCloseable {
    private long handle;

    private State(long handle) {
      this.handle = handle;
    }

    public synchronized void reset() {
      Native.resetState(open(handle));
    }

    /** A copy. */
    public synchronized ByteBuffer read(int index) {
      ByteBuffer copy = state.get(index).newBuffer();
      Native.copyState(open(handle), index, state.get(index).handle, copy, false);
      return copy;
    }

    /** Takes all that remains in the buffer. */
    public synchronized void write(int index, ByteBuffer data) {
      Port port = state.get(index);
      if (data.remaining() != port.bytes) {
        throw new IllegalArgumentException(port.name + " takes " + port.bytes + " bytes, not " + data.remaining());
      }
      Native.copyState(open(handle), index, port.handle, port.newBuffer().put(data), true);
    }

    @Override
    public synchronized void close() {
      Native.destroyState(handle);
      handle = 0;
    }
  }

  /** A function with a buffer for each input and output. Java owns the buffers, so they outlive the call. */
  public static final class Call implements AutoCloseable {
    private final ByteBuffer[] inputs, outputs;
    private final Object lifetime = new Object(); // held to destroy or cancel, since cancel() cannot wait for run()
    private long handle;

    private Call(Function function) {
      handle = Native.createCall(function.handle);
      try {
        inputs = bindAll(function.inputs, Native.INPUTS);
        outputs = bindAll(function.outputs, Native.OUTPUTS);
      } catch (RuntimeException | Error failure) {
        Native.destroyCall(handle);
        throw failure;
      }
    }

    private ByteBuffer[] bindAll(List<Port> ports, int kind) {
      ByteBuffer[] buffers = new ByteBuffer[ports.size()];
      for (int i = 0; i < buffers.length; i++) {
        buffers[i] = ports.get(i).newBuffer();
        Native.bind(handle, kind, i, ports.get(i).handle, buffers[i]);
      }
      return buffers;
    }

    /** What each run reads, positioned at its start. */
    public ByteBuffer input(int index) {
      return inputs[index].duplicate().order(ByteOrder.nativeOrder());
    }

    /** What each run that succeeds writes, positioned at its start. */
    public ByteBuffer output(int index) {
      return outputs[index].duplicate().order(ByteOrder.nativeOrder());
    }

    public synchronized void run() {
      Native.run(open(handle), 0);
    }

    public synchronized void run(State state) {
      synchronized (state) {
        Native.run(open(handle), open(state.handle));
      }
    }

    /** Makes the run in progress, if any, throw. */
    public void cancel() {
      synchronized (lifetime) {
        Native.cancel(handle);
      }
    }

    /** How many graphs of the last run had their results from the NPU. */
    public synchronized long launches() {
      return Native.launches(open(handle));
    }

    /** How many had them from the host, since a guard fired or there is no NPU. */
    public synchronized long hostRuns() {
      return Native.hostRuns(open(handle));
    }

    @Override
    public synchronized void close() {
      synchronized (lifetime) {
        Native.destroyCall(handle);
        handle = 0;
      }
    }
  }
}
