"""`midstream train`: teach a local model to call tools, or to find docs."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Teach a local model to call tools or find docs.",
    rich_markup_mode=None,
    no_args_is_help=True,
)

Model = Annotated[str, Option("--model", "-m", metavar="local:NAME", help="The base model.")]
Out = Annotated[Path, Option(metavar="DIR", help="Where it goes. Use it as --model local:DIR.")]
Limit = Annotated[int | None, Option(min=1, metavar="N", help="Use only the data's first N.")]
Seed = Annotated[int, Option(min=0, max=2**32, metavar="N", help="For every random choice.")]
Epochs = Annotated[int, Option(min=1, metavar="N", help="Passes over the data.")]


@app.command()
def toolken(
    model: Model,
    out: Out,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="JSON Lines of questions and answers, or GSM8K.")
    ] = None,
    from_log: Annotated[
        bool, Option("--from-log", help="Learn from the answered tasks in our log.")
    ] = False,
    tools: Annotated[
        list[Path] | None, Option(metavar="FILE.py", help="Check the calls against these tools.")
    ] = None,
    limit: Limit = None,
    epochs: Epochs = 100,
    seed: Seed = 0,
    retrain: Annotated[
        bool, Option("--retrain", help="Learn again the data's tools that DIR already knows.")
    ] = False,
) -> None:
    """Learn one output row for each tool, and leave the model frozen (ToolkenGPT).

    If DIR is a taught model already, the new tools are added to it.
    """
    from midstream.apps.train import teach_toolkens

    teach_toolkens(model, data, from_log, tools or (), out, limit, epochs, seed, retrain)


@app.command()
def toolformer(
    model: Model,
    data: Annotated[Path, Option(metavar="FILE", help="Plain text, JSON Lines or GSM8K.")],
    out: Out,
    tools: Annotated[
        list[Path] | None, Option(metavar="FILE.py", help="Read-only tools. Default: a calculator.")
    ] = None,
    examples: Annotated[
        Path | None, Option(metavar="FILE", help="A few lines that show each tool in use.")
    ] = None,
    limit: Limit = None,
    threshold: Annotated[
        float | None,
        Option(min=0, max=1, metavar="P", help="The chance of a call that a position must pass."),
    ] = None,
    positions: Annotated[
        int | None, Option(min=1, max=100, metavar="K", help="Positions to try in a passage.")
    ] = None,
    samples: Annotated[
        int | None, Option(min=1, max=100, metavar="M", help="Calls to sample at a position.")
    ] = None,
    margin: Annotated[
        float | None, Option(min=0, metavar="LOSS", help="By how much a call must lower the loss.")
    ] = None,
    epochs: Epochs = 3,
    rank: Annotated[
        int, Option(min=0, max=1024, metavar="N", help="LoRA's rank. 0 trains every weight.")
    ] = 16,
    learning_rate: Annotated[
        float | None, Option(min=1e-9, metavar="RATE", help="Default: 1e-3, or 2e-5 with --rank 0.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Let the model find the calls that help it to predict plain text, and fine-tune on them.

    Run it again to resume. --threshold, --positions, --samples and --margin default to the
    Toolformer paper's 0.05, 5, 5 and 1, and for the calculator to its 0, 20, 10 and 0.5.
    """
    from midstream.apps.train import given, teach_toolformer

    teach_toolformer(
        model,
        data,
        tools or (),
        examples,
        out,
        limit,
        seed,
        margin=margin,
        sampling=given(threshold=threshold, positions=positions, samples=samples),
        tuning=given(epochs=epochs, rank=rank, learning_rate=learning_rate),
    )


@app.command()
def retriever(
    docs: Annotated[list[str], Option(metavar="PACKAGE|DIR", help="The docs to search.")],
    data: Annotated[
        Path, Option(metavar="FILE", help="JSON Lines of a query and the names of its docs.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where it goes. Use it as --embeddings DIR.")],
    embeddings: Annotated[
        str | None, Option(metavar="MODEL", help="The base model. Default: all-MiniLM-L6-v2.")
    ] = None,
    epochs: Annotated[
        int | None, Option(min=1, metavar="N", help="Passes over the data. Default: 5.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Tune an embedding model to find the docs that your tasks need (DocPrompting)."""
    from midstream.apps.train import teach_retriever

    teach_retriever(docs, data, out, embeddings, epochs, seed)


@app.command()
def calls(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out of `train toolformer`.")],
    kept: Annotated[
        bool | None, Option("--kept/--rejected", help="Show only these.", show_default=False)
    ] = None,
) -> None:
    """Show the calls that Toolformer kept and rejected, with their losses."""
    from midstream.apps.train import show_calls

    show_calls(folder, kept)
