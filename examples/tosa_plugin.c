/* example::Scale multiplies an FP32 tensor by the float that its implementation_attrs hold.
 *
 *     cc -shared -fPIC -I src/nputwin/include examples/tosa_plugin.c -o scale.so
 *     nputwin-tosa --test_desc desc.json --custom_op_lib_path scale.so
 */
#include <string.h>

#include "nputwin_plugin.h"

static const char *scale(const NputwinCall *call) {
    if (call->input_count != 1 || call->output_count != 1) return "it takes one input and gives one output";
    const NputwinTensor *x = call->inputs, *y = call->outputs;
    if (x->type != NPUTWIN_FP32 || y->type != NPUTWIN_FP32 || x->size != y->size)
        return "the input and the output must be FP32 and of one size";
    float factor;
    if (call->implementation_attrs_size != sizeof factor) return "implementation_attrs must hold one float";
    memcpy(&factor, call->implementation_attrs, sizeof factor);
    for (int64_t i = 0; i < x->size; i++) ((float *)y->data)[i] = ((const float *)x->data)[i] * factor;
    return NULL;
}

const NputwinPlugin *nputwin_plugin(void) {
    static const NputwinOperator operators[] = {{"example", "Scale", scale}};
    static const NputwinPlugin plugin = {NPUTWIN_PLUGIN_VERSION, 1, operators};
    return &plugin;
}
