"""Reaches behind a final softmax, whose output has no gradient left once it saturates."""

import tensorflow as tf

PASS_THROUGH = ("Identity", "IdentityN", "Cast", "EnsureShape")
CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def before_softmax(output: tf.Tensor, open_calls: bool) -> tf.Tensor | None:
    """The logits from which the graph under construction computes `output`, if it ends so.

    With `open_calls`, also where the softmax is inside a `tf.function` or a SavedModel.
    """
    if not tf.is_symbolic_tensor(output):
        return None
    output = _source(output)
    if output.op.type == "Softmax":
        return output.op.inputs[0]
    if not (open_calls and _ends_in_softmax(output)):
        return None
    # A gradient tape does not see copied operations, but it sees a function that holds them.
    return tf.function(lambda: before_softmax(_inlined(output), True), autograph=False)()


def _source(tensor: tf.Tensor) -> tf.Tensor:
    while tensor.op.type in PASS_THROUGH:
        tensor = tensor.op.inputs[tensor.value_index]
    return tensor


def _body(call: tf.Operation) -> tf.Graph:
    return call.graph._get_function(call.get_attr("f").name).graph


def _ends_in_softmax(tensor: tf.Tensor) -> bool:
    while (tensor := _source(tensor)).op.type in CALLS:
        tensor = _body(tensor.op).outputs[tensor.value_index]
    return tensor.op.type == "Softmax"


def _inlined(output: tf.Tensor) -> tf.Tensor:
    """A call's output, computed by copies of the called function's operations."""
    body, graph = _body(output.op), tf.compat.v1.get_default_graph()
    copies = {
        inner.ref(): outer for inner, outer in zip(body.inputs, output.op.inputs, strict=True)
    }
    for function in body._functions.values():
        graph._add_function_recursive(function)
    for op in body.get_operations():
        if op.outputs and op.outputs[0].ref() not in copies:
            inputs = [copies[tensor.ref()] for tensor in op.inputs]
            dtypes = [tensor.dtype for tensor in op.outputs]
            copy = graph.create_op(op.type, inputs, dtypes, attrs=dict(op.node_def.attr))
            for original, copied in zip(op.outputs, copy.outputs, strict=True):
                copied.set_shape(original.shape)
                copies[original.ref()] = copied
    return copies[body.outputs[output.value_index].ref()]
