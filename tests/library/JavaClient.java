import java.nio.ByteBuffer;
import java.nio.FloatBuffer;
import java.util.Arrays;
import java.util.Collections;
import org.jaxqnn.JaxQnnException;
import org.jaxqnn.Model;

/** Uses the sample of format 1, whose path is the argument, and prints what test_platforms.py checks. */
public final class JavaClient {
  private static void fill(ByteBuffer buffer) {
    for (int i = 0; buffer.hasRemaining(); i++) buffer.putFloat((float) (1.5 + Math.sin(i)));
  }

  private static void print(String name, ByteBuffer buffer) {
    FloatBuffer floats = buffer.asFloatBuffer();
    float[] numbers = new float[floats.remaining()];
    floats.get(numbers);
    System.out.println(name + "=" + Arrays.toString(numbers));
  }

  private static void printFailure(String name, Runnable action) {
    try {
      action.run();
    } catch (JaxQnnException failure) {
      System.out.println(name + "=" + failure.code + " " + failure.getMessage());
    } catch (IllegalStateException | IllegalArgumentException failure) {
      System.out.println(name + "=" + failure.getMessage());
    }
  }

  public static void main(String[] arguments) {
    Model model = new Model(arguments[0], Collections.singletonMap("checksums", "on"));
    Model.Port x = model.function("rank").inputs.get(0);
    System.out.println("port=" + x.name + " " + x.dtype + " " + Arrays.toString(x.shape()));
    try (Model.Call rank = model.function("rank").newCall();
        Model.Call remember = model.function("remember").newCall();
        Model.State state = model.newState()) {
      model.close();
      System.gc();
      fill(rank.input(0));
      rank.run();
      print("rank", rank.output(0));
      System.out.println("counts=" + rank.launches() + " " + rank.hostRuns());
      fill(remember.input(0));
      for (int position = 0; position < 3; position++) {
        remember.input(1).putInt(position);
        remember.run(state);
      }
      ByteBuffer saved = state.read(0);
      state.reset();
      state.write(0, saved);
      print("cache", state.read(0));
      printFailure("stateless", remember::run);
      printFailure("short", () -> state.write(0, ByteBuffer.allocate(3)));
      printFailure("closed", model::newState);
      printFailure("absent", () -> new Model("absent \uD83D\uDE00.bundle"));
    }
  }
}
