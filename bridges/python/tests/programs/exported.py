"""Runs and differentiates an exported model in a process that has never seen its source."""

import sys

import torch

import opsmith

bundle, model, cases = sys.argv[1:]
opsmith.torch.load(bundle)
module = torch.export.load(model).module()
for x, want, want_gradient in torch.load(cases):
    got = module(x)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(torch.autograd.grad(got.sum(), x)[0], want_gradient)
