"""The fused LSTM cell, which torch has only for GPUs. ``gates`` holds the four gates after their activations."""

import contextlib

import torch


def _forward(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    assert input_gates.shape == hidden_gates.shape == (len(cell), 4 * cell.shape[1])
    entry, forget, candidate, output = (input_gates + hidden_gates).chunk(4, dim=1)
    entry, forget, candidate, output = gates = entry.sigmoid(), forget.sigmoid(), candidate.tanh(), output.sigmoid()
    new_cell = forget * cell + entry * candidate
    return output * new_cell.tanh(), new_cell, torch.cat(gates, dim=1)


def _backward(hidden_slope, cell_slope, cell, new_cell, gates, has_bias):
    entry, forget, candidate, output = gates.chunk(4, dim=1)
    squashed = new_cell.tanh()
    hidden_slope = torch.zeros_like(cell) if hidden_slope is None else hidden_slope
    slope = hidden_slope * output * (1 - squashed**2) + (0 if cell_slope is None else cell_slope)
    gate_slopes = [
        slope * candidate * entry * (1 - entry),
        slope * cell * forget * (1 - forget),
        slope * entry * (1 - candidate**2),
        hidden_slope * squashed * output * (1 - output),
    ]
    return torch.cat(gate_slopes, dim=1), slope * forget, None


@contextlib.contextmanager
def installed():
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_thnn_fused_lstm_cell", _forward, "CPU")
        library.impl("_thnn_fused_lstm_cell_backward_impl", _backward, "CPU")
        yield
