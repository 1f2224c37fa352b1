"""Reaches behind a final softmax or sigmoid, which has no gradient left once it saturates."""

import tensorflow as tf

# By the names of their operations.
ACTIVATIONS = {"Softmax": tf.nn.softmax, "Sigmoid": tf.sigmoid}
PASS_THROUGH = ("Identity", "IdentityN", "Cast", "EnsureShape", "Squeeze", "ExpandDims")
CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def before_activation(output: tf.Tensor, open_calls: bool) -> tuple[tf.Tensor, str | None]:
    """The logits from which `output` is computed and the activation's name, or `output` and None.

    With `open_calls`, also where the activation is inside a `tf.function` or a SavedModel.
    """
    if not tf.is_symbolic_tensor(output):
        # An eager tensor has no history, but Keras leaves the logits on its activations' results.
        logits = getattr(output, "_keras_logits", None)
        for name, activation in ACTIVATIONS.items() if logits is not None else ():
            if tf.reduce_all(activation(logits) == output):
                return logits, name
        return output, None
    source = _source(output)
    name = _last_operation(source) if open_calls else source.op.type
    if name not in ACTIVATIONS:
        return output, None
    if source.op.type == name:
        logits = source.op.inputs[0]
    else:
        # A gradient tape does not see copied operations, but it sees a function that holds them.
        opened = tf.function(lambda: before_activation(_inlined(source), True)[0], autograph=False)
        logits = opened()
    return logits if logits.shape.rank == 2 else tf.reshape(logits, tf.shape(output)), name


def _source(tensor: tf.Tensor) -> tf.Tensor:
    while tensor.op.type in PASS_THROUGH or _reshapes_one_column(tensor.op):
        tensor = tensor.op.inputs[tensor.value_index]
    return tensor


def _reshapes_one_column(op: tf.Operation) -> bool:
    """As in `probability[:, 0]`."""
    return op.type in ("Reshape", "StridedSlice") and op.inputs[0].shape[1:] == [1]


def _body(call: tf.Operation) -> tf.Graph:
    return call.graph._get_function(call.get_attr("f").name).graph


def _last_operation(tensor: tf.Tensor) -> str:
    while (tensor := _source(tensor)).op.type in CALLS:
        tensor = _body(tensor.op).outputs[tensor.value_index]
    return tensor.op.type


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
