"""Stand for a user's own kernels. They are as cheap as can be, so that overhead shows."""


def product(input, other):
    return input * other


def product_backward(grad_output, input, other):
    return grad_output * other, grad_output * input
