"""`ctxbudget replay`."""

from ctxbudget.cli import finding, shared


def replay(
    paths: finding.PathsOrId = (),
    window: shared.Window = None,
    strategy: shared.Strategy = None,
    as_json: shared.AsJson = False,
    every: shared.Every = False,
    provider: shared.Provider = None,
    model: shared.Model = None,
    format: shared.Format = None,
    config: shared.ConfigFile = None,
) -> int:
    """Show what ctxbudget would have done to a saved conversation.

    Prints each request's size before and after fitting to the context window, and the cost. With a folder, several
    logs or --strategy, also compares what each strategy would have cost and removed. Calls no model.

    \b
    Examples:
      ctxbudget replay
      ctxbudget replay 019d7e3e-fae8-7a02-86dc-fa6bbec0caab
      ctxbudget replay session.jsonl --strategy cost --window 128k
    """
    import dataclasses
    import logging
    from collections import defaultdict

    from msgspec import structs

    from ctxbudget.audit.replay import Comparison, replay_all
    from ctxbudget.audit.report import is_partial
    from ctxbudget.audit.run import nothing_in
    from ctxbudget.render.replay import show_comparison, show_conversations, show_steps, show_strategies
    from ctxbudget.render.words import partial_totals
    from ctxbudget.usage import Skipped

    logging.getLogger("ctxbudget").addHandler(logging.NullHandler())  # its warnings would be of simulated summaries
    found, options = finding.find_chosen(paths, None, shared.options(config, window, provider, model, format))
    if not (found or paths):
        return 2  # `find` has said where it looked
    logs = [source.path for source in found if not source.store]
    shared.expect_text_in(logs)
    if strategy:
        options = dataclasses.replace(options, config=options.config.with_compaction(strategy=strategy))
    compare = bool(strategy) or len(logs) > 1 or not all(source.named for source in found)
    replays, skipped, totals, strategies = [], [], Comparison(), defaultdict[str, Comparison](Comparison)
    with shared.progress_bar("Replaying", None):
        for each in replay_all(found, options, compare=compare):
            if isinstance(each, Skipped):
                skipped.append(each)
            else:
                chosen = next(iter(each.values()))
                replays.append((chosen, Comparison().add(chosen)))
                totals.add(chosen)
                for name, replayed in each.items():
                    strategies[name].add(replayed)
    if not replays:
        raise nothing_in(found, skipped)
    shared.say_skipped(skipped, every=every)
    if as_json:
        conversations = [{**structs.asdict(each), "totals": own} for each, own in replays]
        left_out = {"partial": is_partial(skipped), "skipped": [each._asdict() for each in skipped]}
        shared.write_json(
            {"conversations": conversations, "totals": totals, "strategies": dict(strategies), **left_out}
        )
        return 0
    if len(replays) == 1 or every:
        for replayed, _ in replays:
            show_steps(replayed, every=every)
    if len(replays) > 1:
        show_conversations([(each.id, own) for each, own in replays])
    show_comparison(totals)
    show_strategies(strategies)
    if is_partial(skipped):
        print(partial_totals(sum(not each.unrelated for each in skipped)))
    return 0
