"""Fine-tune distilgpt2, loaded unchanged from Hugging Face, on a text file, and generate text."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from digits import positive
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tqdm import tqdm

import autograd_lite as ag
import autograd_lite.nn.functional as F
from autograd_lite import nn, optim

REPOSITORY = "distilbert/distilgpt2"


class Projection(nn.Module):
    """A linear layer with the (in, out) weight that GPT-2's files hold."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.init.normal_(nn.Parameter(np.zeros((inputs, outputs), "f4")), std=0.02)
        self.bias = nn.Parameter(np.zeros(outputs, "f4"))

    def forward(self, x):
        return x @ self.weight + self.bias


class Block(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.heads, self.drop = heads, nn.Dropout(dropout)
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = {"c_attn": Projection(width, 3 * width), "c_proj": Projection(width, width)}
        self.mlp = {"c_fc": Projection(width, 4 * width), "c_proj": Projection(4 * width, width)}

    def forward(self, x):
        packed = self.attn["c_attn"](self.ln_1(x)).reshape(*x.shape[:2], 3, self.heads, -1)
        q, k, v = packed.transpose(2, 0, 3, 1, 4)
        dropout = self.drop.p if self.training else 0.0
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
        x = x + self.drop(self.attn["c_proj"](mixed.swapaxes(1, 2).reshape(x.shape)))
        hidden = F.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh")
        return x + self.drop(self.mlp["c_proj"](hidden))


class GPT2(nn.Module):
    def __init__(self, config):
        super().__init__()
        width, dropout = config["n_embd"], config["resid_pdrop"]
        self.wte = nn.Embedding(config["vocab_size"], width)
        self.wpe = nn.Embedding(config["n_positions"], width)
        self.drop = nn.Dropout(dropout)
        blocks = [Block(width, config["n_head"], dropout) for _ in range(config["n_layer"])]
        self.h = nn.Sequential(*blocks)
        self.ln_f = nn.LayerNorm(width)

    def features(self, tokens):
        return self.ln_f(self.h(self.drop(self.wte(tokens) + self.wpe(np.arange(tokens.shape[1])))))

    def forward(self, tokens):
        """(m, length) tokens to (m, length, vocabulary) logits for the token after each."""
        return F.linear(self.features(tokens), self.wte.weight)


def fetch(name, folder=None):
    return Path(hf_hub_download(REPOSITORY, name)) if folder is None else folder / name


def pretrained(folder=None):
    model = GPT2(json.loads(fetch("config.json", folder).read_text()))
    state = ag.load(fetch("model.safetensors", folder))
    model.load_state_dict(
        {  # the file also holds each block's causal mask, as attn.bias
            key.removeprefix("transformer."): value
            for key, value in state.items()
            if not key.endswith(".attn.bias")
        }
    )
    return model


def language_loss(model, tokens):
    logits = model(tokens[:, :-1])
    return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), tokens[:, 1:].reshape(-1))


def fine_tune(model, tokens, steps, batch_size, context, rng):
    optimizer = optim.AdamW(model.parameters(), lr=1e-4)

    @ag.compile
    def step(batch):
        optimizer.zero_grad()
        loss = language_loss(model, batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    model.train()
    for _ in (progress := tqdm(range(steps), unit="step")):
        starts = rng.integers(len(tokens) - context, size=(batch_size, 1))
        progress.set_postfix_str(f"loss {step(tokens[starts + np.arange(context + 1)]):.3f}")


@ag.no_grad()
def generate(model, prompt, count, context, rng, top=40, temperature=0.8):
    """Continue the prompt. The window has a fixed length, so the model compiles once."""
    model.eval()
    predict = ag.compile(
        lambda window, at: F.linear(model.features(window)[0, at], model.wte.weight)
    )
    tokens = list(prompt)
    for _ in range(count):
        recent = tokens[-context:]
        window = np.array([recent + [0] * (context - len(recent))])  # later tokens are unseen
        logits = predict(window, np.array([len(recent) - 1])).numpy()[0]
        best = np.argsort(logits)[-top:]
        tokens.append(int(best[np.argmax(logits[best] / temperature + rng.gumbel(size=len(best)))]))
    return tokens


def read_text(path):
    """A text file in UTF-8, or in UTF-16 as Windows saves it."""
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it in that encoding.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="the file to learn from")
    parser.add_argument("--model", type=Path, help=f"a folder with a local copy of {REPOSITORY}")
    parser.add_argument("--steps", type=positive, default=50)
    parser.add_argument("--batch-size", type=positive, default=4)
    parser.add_argument("--context", type=positive, default=64)
    parser.add_argument("--prompt", default="The")
    parser.add_argument("--generate", type=positive, default=60, help="how many tokens to write")
    args = parser.parse_args()

    ag.manual_seed(0)
    rng = np.random.default_rng(0)
    try:
        text = read_text(args.text)
        tokenizer = Tokenizer.from_str(
            fetch("tokenizer.json", args.model).read_text("utf-8")
        ).compile()
        tokens, prompt = np.array(tokenizer.encode(text).ids), tokenizer.encode(args.prompt).ids
        if len(tokens) < 2 * (args.context + 1) or not prompt:
            raise ValueError(f"this needs a prompt and a text of {2 * (args.context + 1)} tokens.")
        model = pretrained(args.model)
        if args.context > model.wpe.num_embeddings:
            raise ValueError(f"the model sees at most {model.wpe.num_embeddings} tokens at once.")
    except (OSError, ValueError) as problem:
        sys.exit(f"error: {problem}")
    windows = min(max(len(tokens) // (10 * (args.context + 1)), 1), 8)
    training, held_out = np.split(tokens, [-windows * (args.context + 1)])

    @ag.no_grad()
    def held_out_loss():
        return language_loss(model.eval(), held_out.reshape(windows, -1)).item()

    before = held_out_loss()
    fine_tune(model, training, args.steps, args.batch_size, args.context, rng)
    print(f"Held-out loss: {before:.3f} before, {held_out_loss():.3f} after")
    print(tokenizer.decode(generate(model, prompt, args.generate, args.context, rng)))


if __name__ == "__main__":
    main()
