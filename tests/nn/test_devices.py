import sys

import pytest
import torch

import fisherkit as fk
from fisherkit.cli import app, main

COMMANDS = {
    name: command
    for name in app.list_commands(None)
    for command in [app.get_command(None, name)]
    if any(parameter.name == "device" for parameter in command.params)
}


@pytest.fixture
def gpus(monkeypatch):
    def pretend(is_built, count):
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)

    return pretend


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_refuses_a_missing_gpu_before_any_work(
    name, gpus, tmp_path, monkeypatch, capsys
):
    gpus(True, 0)
    monkeypatch.chdir(tmp_path)
    words = []
    for parameter in COMMANDS[name].params:
        if parameter.required:
            words += [each for each in parameter.opts[:1] if each.startswith("--")] + ["absent"]
    with pytest.raises(SystemExit, match="2"):
        main([name, *words, "--device", "cuda"])
    assert "PyTorch finds no GPU" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("device", "is_built", "count", "message"),
    [
        ("gpu", True, 1, "no device 'gpu'"),
        (0, True, 1, "no device 0"),
        ("cuda:x", True, 1, "no device 'cuda:x'"),
        ("cuda", False, 0, "Install a build with CUDA"),
        ("cuda:2", True, 2, "Choose among cuda:0, cuda:1 and cpu"),
    ],
)
def test_the_error_names_the_cause(gpus, device, is_built, count, message):
    gpus(is_built, count)
    with pytest.raises(fk.InputError, match=message):
        fk.ImageEncoder(device=device).fit(["absent.png"])


@pytest.mark.parametrize("option", [{"device": "cuda"}, {"finetune": True}])
def test_without_torch_the_error_names_the_extra(option, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(fk.InputError, match="needs the extra 'torch'"):
        fk.ImageClassifier(**option).fit(["a.png", "b.png"], ["a", "b"])
