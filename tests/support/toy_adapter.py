"""A plugin that adds the framework `toy`, as another package would, through public names only."""

import json

from pytest_gpuenv.extend import TRAINING, Adapter, Checks, Fingerprint, Trained, Weight


def fingerprint(model):
    return Fingerprint.of(repr(model.weight).encode(), finite=abs(model.weight) < float("inf"))


class Toy(Adapter):
    name = "toy"

    def watch(self, recorder):
        import toy

        def matmul(original, left, right, device):
            recorder.operation("matmul", device)
            return original(left, right, device)

        def update(original, model, *args):
            weights = [Weight("weight", model.device, lambda: fingerprint(model))]
            with recorder.guard(TRAINING):
                recorder.before_step(model, lambda: weights)
            loss = original(model, *args)
            recorder.loss(loss)
            recorder.step()
            return loss

        recorder.wrap(toy, "matmul", matmul)
        recorder.wrap(toy.Model, "update", update)

    def fingerprints(self, model):
        import toy

        return [("weight", fingerprint(model))] if isinstance(model, toy.Model) else None

    def checks(self, on_gpu):
        import toy

        return ToyChecks(toy, "gpu:0" if on_gpu else "cpu:0")


class ToyChecks(Checks):
    def __init__(self, toy, device):
        self.toy, self.device = toy, device

    def require_gpu(self):
        self.toy.start_gpu()

    def multiply(self, left, right):
        return self.toy.matmul(left, right, self.device)

    def convolve(self, image, kernel):
        size, flat = len(kernel), [[value] for row in kernel for value in row]
        corners = range(len(image) - size + 1)

        def patch(y, x):
            return [value for row in image[y : y + size] for value in row[x : x + size]]

        return [[self.multiply([patch(y, x)], flat)[0][0] for x in corners] for y in corners]

    def train(self):
        model = self.toy.Model(self.device)
        return Trained(
            model,
            {"loss": [model.update() for _ in range(6)]},
            lambda model, path: path.write_text(json.dumps(model.weight)),
            lambda path: self.toy.Model(self.device, json.loads(path.read_text())),
        )


def pytest_gpuenv_frameworks():
    return [Toy()]
