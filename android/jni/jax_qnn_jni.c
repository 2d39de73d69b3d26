/* The native methods of org.jaxqnn.Native. Objects cross as longs, and text as bytes of UTF-8, since JNI's own strings
 * are in another encoding. Model.java keeps each object alive and to one thread while a method uses it. */
#include <jax_qnn.h>
#include <jni.h>
#include <stdint.h>
#include <string.h>

#define MAYBE_UNUSED __attribute__((unused))
#define METHOD(type, name, ...)                                                                              \
  JNIEXPORT type JNICALL Java_org_jaxqnn_Native_##name(MAYBE_UNUSED JNIEnv *env, MAYBE_UNUSED jclass native, \
                                                       __VA_ARGS__)
#define OBJECT(handle) ((void *)(intptr_t)(handle)) /* NOLINT(performance-no-int-to-ptr) */
#define HANDLE(object) ((jlong)(intptr_t)(object))

enum { INPUTS, OUTPUTS, STATES }; /* as in Native.java */
enum { MOST_OPTIONS = 32 };

/* NULL with an exception pending if there is no memory. */
static jbyteArray bytes_of(JNIEnv *env, const char *text) {
  jbyteArray bytes = (*env)->NewByteArray(env, (jsize)strlen(text));
  if (bytes) (*env)->SetByteArrayRegion(env, bytes, 0, (jsize)strlen(text), (const jbyte *)text);
  return bytes;
}

/* Consumes the status, and throws if it is a failure. */
static void check(JNIEnv *env, jclass native, JaxQnnStatus status) {
  if (!status) return;
  jbyteArray message = bytes_of(env, jax_qnn_status_message(status));
  jmethodID fail = message ? (*env)->GetStaticMethodID(env, native, "fail", "(I[B)V") : NULL;
  if (fail) (*env)->CallStaticVoidMethod(env, native, fail, jax_qnn_status_code(status), message);
  jax_qnn_status_destroy(status);
}

/* `words` holds the path, and then the name and value of each option. Each ends in a zero, and an empty name ends all.
 */
METHOD(jlong, open, jbyteArray words) {
  jbyte *bytes = (*env)->GetByteArrayElements(env, words, NULL);
  if (!bytes) return 0;
  JaxQnnOption of_runtime[MOST_OPTIONS + 1] = {{0}};
  JaxQnnOption of_model[MOST_OPTIONS + 1] = {{0}};
  const char *path = (const char *)bytes;
  const char *name = path + strlen(path) + 1;
  for (int runtime_count = 0, model_count = 0; *name && runtime_count + model_count < MOST_OPTIONS;) {
    JaxQnnOption option = {name, name + strlen(name) + 1};
    if (!strcmp(name, "checksums") || !strcmp(name, "manifest")) {
      of_model[model_count++] = option;
    } else {
      of_runtime[runtime_count++] = option;
    }
    name = option.value + strlen(option.value) + 1;
  }
  JaxQnnRuntime *runtime = NULL;
  JaxQnnModel *model = NULL;
  JaxQnnStatus status = jax_qnn_runtime_create(of_runtime, &runtime);
  if (!status) status = jax_qnn_model_open(runtime, path, of_model, &model);
  jax_qnn_runtime_destroy(runtime);
  (*env)->ReleaseByteArrayElements(env, words, bytes, JNI_ABORT);
  check(env, native, status);
  return HANDLE(model);
}

/* ---- Listing. Names and types are ASCII. */

METHOD(jlong, function, jlong model, jint index) {
  return HANDLE(jax_qnn_model_function(OBJECT(model), index));
}

METHOD(jstring, functionName, jlong function) {
  return (*env)->NewStringUTF(env, jax_qnn_function_name(OBJECT(function)));
}

METHOD(jlong, port, jlong owner, jint kind, jint index) {
  if (kind == STATES) return HANDLE(jax_qnn_model_state(OBJECT(owner), index));
  return HANDLE((kind == INPUTS ? jax_qnn_function_input : jax_qnn_function_output)(OBJECT(owner), index));
}

METHOD(jstring, portName, jlong port) {
  return (*env)->NewStringUTF(env, ((const JaxQnnPort *)OBJECT(port))->name);
}

METHOD(jstring, portType, jlong port) {
  return (*env)->NewStringUTF(env, ((const JaxQnnPort *)OBJECT(port))->type.dtype);
}

METHOD(jlongArray, portShape, jlong port) {
  JaxQnnType type = ((const JaxQnnPort *)OBJECT(port))->type;
  jlongArray shape = (*env)->NewLongArray(env, type.rank);
  if (shape) (*env)->SetLongArrayRegion(env, shape, 0, type.rank, (const jlong *)type.shape);
  return shape;
}

METHOD(jlong, portBytes, jlong port) {
  return (jlong)((const JaxQnnPort *)OBJECT(port))->bytes;
}

/* ---- State and calls. Each buffer is direct, and has its port's size. */

METHOD(jlong, createState, jlong model) {
  JaxQnnState *state = NULL;
  check(env, native, jax_qnn_state_create(OBJECT(model), &state));
  return HANDLE(state);
}

METHOD(void, resetState, jlong state) {
  check(env, native, jax_qnn_state_reset(OBJECT(state)));
}

METHOD(void, copyState, jlong state, jint index, jlong port, jobject buffer, jboolean writes) {
  const JaxQnnType *type = &((const JaxQnnPort *)OBJECT(port))->type;
  void *data = (*env)->GetDirectBufferAddress(env, buffer);
  check(env, native,
        writes ? jax_qnn_state_write(OBJECT(state), index, type, data)
               : jax_qnn_state_read(OBJECT(state), index, type, data));
}

METHOD(jlong, createCall, jlong function) {
  JaxQnnCall *call = NULL;
  check(env, native, jax_qnn_call_create(OBJECT(function), &call));
  return HANDLE(call);
}

METHOD(void, bind, jlong call, jint kind, jint index, jlong port, jobject buffer) {
  const JaxQnnType *type = &((const JaxQnnPort *)OBJECT(port))->type;
  void *data = (*env)->GetDirectBufferAddress(env, buffer);
  check(env, native,
        kind == INPUTS ? jax_qnn_call_bind_input(OBJECT(call), index, type, data)
                       : jax_qnn_call_bind_output(OBJECT(call), index, type, data));
}

METHOD(void, run, jlong call, jlong state) {
  check(env, native, jax_qnn_call_run(OBJECT(call), OBJECT(state)));
}

METHOD(void, cancel, jlong call) {
  jax_qnn_call_cancel(OBJECT(call));
}

METHOD(jlong, launches, jlong call) {
  return jax_qnn_call_report(OBJECT(call))->launches;
}

METHOD(jlong, hostRuns, jlong call) {
  return jax_qnn_call_report(OBJECT(call))->host_runs;
}

METHOD(void, destroyModel, jlong model) {
  jax_qnn_model_destroy(OBJECT(model));
}

METHOD(void, destroyState, jlong state) {
  jax_qnn_state_destroy(OBJECT(state));
}

METHOD(void, destroyCall, jlong call) {
  jax_qnn_call_destroy(OBJECT(call));
}
