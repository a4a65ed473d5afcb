"""`ae experiment create` and `start`: a launch in two steps, as Google's CLI has it."""

from pathlib import Path
from typing import Annotated

import typer

from ae_grpc import v1alpha as pb
from ae_grpc.cli.arguments import Experiment
from ae_grpc.cli.evaluating import Evaluating, Ranking
from ae_grpc.cli.generating import Generating
from ae_grpc.cli.invocation import Invocation, command
from ae_grpc.cli.showing import show_state
from ae_grpc.errors import Error
from ae_grpc.evaluation.evaluator import evaluate_seed
from ae_grpc.names import SessionName
from ae_grpc.results.naming import find_experiment, task_key
from ae_grpc.scores import make_evaluation
from ae_grpc.task import rules
from ae_grpc.task.reading import read_config, read_text, settings_in
from ae_grpc.task.seed import read_seed
from ae_grpc.task.settings import add_default_models, parse_models

_Run = pb.AlphaEvolveExperimentConfig.RunSettings
Models = Annotated[
    list[str] | None,
    typer.Option(help="A model, as NAME or name=N,weight=W,temperature=T. Can be repeated."),
]


@command
async def create(
    ae: Invocation,
    generating: Generating,
    max_programs: Annotated[
        int | None, typer.Option(help="The budget, the seed included.", min=2, max=2**31 - 1)
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(help="Candidates in flight. Default: 4.", min=1, max=2**31 - 1)
    ] = None,
    title: Annotated[str, typer.Option(help="A name for people.")] = "",
    problem: Annotated[str, typer.Option(help="The problem, as the models read it.")] = "",
    problem_file: Annotated[Path | None, typer.Option(help="A file that holds it.")] = None,
    language: Annotated[str, typer.Option(help="The code's language. Default: python.")] = "",
    models: Models = None,
    config: Annotated[
        Path | None, typer.Option(help="An experiment.toml, for any other field of the config.")
    ] = None,
) -> None:
    """Create an experiment, which then needs `start`."""
    ae.generating = generating
    settings = pb.AlphaEvolveExperimentConfig(
        title="Untitled",
        problem_description=rules.DEFAULT_PROBLEM,
        program_language="python",
        run_settings=_Run(max_programs=rules.DEFAULT_MAX_PROGRAMS, concurrency=4),
    )
    settings.MergeFrom(read_config(config)[1])
    if models:
        settings.generation_settings.ClearField("models")
    given = pb.AlphaEvolveExperimentConfig(
        title=title,
        problem_description=read_text(problem_file).strip() if problem_file else problem,
        program_language=language,
        run_settings=_Run(max_programs=max_programs or 0, concurrency=concurrency or 0),
    )
    settings.MergeFrom(given)
    add_default_models(settings, parse_models(models or []) or ae.target.profile.models)
    engine = await ae.engine_name()
    if ae.target.profile.session:
        session: str = SessionName.under(engine, ae.target.profile.session)
    else:
        session = (await ae.client.create_session(engine)).name
    show_state(ae.output, await ae.client.create_experiment(session, settings))


@command
async def start(
    ae: Invocation,
    experiment: Experiment,
    evaluating: Evaluating,
    ranking: Ranking,
    program_dir: Annotated[Path, typer.Option(help="The folder with the seed.")] = Path(),
    score: Annotated[
        float | None, typer.Option(help="The seed's score. Default: evaluate it.")
    ] = None,
) -> None:
    """Give an experiment its seed, and start it."""
    name = await find_experiment(ae.client, experiment)
    settings = ranking.over(settings_in(program_dir))
    metric, minimize = settings.metric, settings.minimize
    if score is None:
        task = evaluating.load(program_dir)
        seed = task.seed
        with evaluating.locally(task) as evaluator:
            evaluation = await evaluate_seed(seed, evaluator)
    else:
        seed = read_seed(program_dir)
        metric = metric or next(iter(minimize), "")
        evaluation = make_evaluation({metric or "score": score})
        if set(minimize) - {metric}:
            raise Error("One --score cannot stand for several metrics.", remedy="Leave it out.")
    ae.output.notice(f"The seed is {', '.join(file.path for file in seed.files)}.")
    if score is None or metric:
        await ae.client.launch_experiment(
            None,
            seed,
            evaluation,
            experiment=name,
            main_metric=metric,
            minimize=minimize,
            task_key=task_key(ae.client, program_dir),
        )
    else:  # The evaluator's names for its metrics are not known, so the proxy must not fix them.
        if not (await ae.client.get_experiment(name)).initial_alpha_evolve_program:
            await ae.client.create_program(name, seed, evaluation)
        await ae.client.wait(await ae.client.start_experiment(name))
    show_state(ae.output, await ae.client.get_experiment(name))
