"""Statistics of a study's answers. Warm-ups count only toward their own medians and Yes rates."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, combinations

from surgsynth.metrics.agreement import (
    compute_cohen_kappa,
    compute_effective_count,
    compute_fleiss_kappa,
    compute_weighted_sd,
    compute_wilson_interval,
)
from surgsynth.study import results
from surgsynth.study.answer_store import Answer
from surgsynth.study.manifest import WARM_UP, Study
from surgsynth.study.protocol import NO, YES, Question

POOLED_LABEL = "all"

Ratings = dict[str, dict[int, int]]
"""By reader name and item index: the index of the selected option, or a score of 0 or 1."""
RatingPairs = dict[str, dict[str, tuple[int, int]]]
"""By reader name and scene id: the ratings of a method and of its baseline. Higher is better."""


class Analysis:
    def __init__(self, study: Study, answers: Sequence[Answer]) -> None:
        self.study = study
        self._answers = answers
        self._sources = [source for source in study.sources if source != WARM_UP]
        self.pooled_source = _get_pooled_label(self._sources)
        self.pooled_group = _get_pooled_label(study.protocol.groups)
        self._questions = [
            question for question in study.protocol.questions if question.kind != "text"
        ]
        options = {question.name: question.options for question in self._questions}
        self._ratings: dict[str, Ratings] = {
            name: {reader.name: {} for reader in study.readers} for name in options
        }
        for reader, item_index, name, value, *_ in answers:
            if name in options:
                self._ratings[name][reader][item_index] = options[name].index(value)

    def compute_metrics(self) -> results.StudyMetrics:
        metrics = results.StudyMetrics()
        answer_ids = {answer.id for answer in self._answers}
        for reader in self.study.readers:
            count = sum(self.study.is_finished(reader, index, answer_ids) for index in reader.order)
            metrics.progress.append(results.ReaderProgress(reader.name, count, len(reader.order)))
        view_counts = Counter(
            (answer.reader, answer.view) for answer in self._answers if answer.view
        )
        metrics.views.extend(
            results.ViewCount(*key, count) for key, count in sorted(view_counts.items())
        )
        for question in self._questions:
            pooled_ratings = self._select_ratings(question, self._sources)
            metrics.agreement.append(
                _compute_agreement(question, self.pooled_source, pooled_ratings)
            )
            for source in self.study.sources:
                self._add_source_metrics(metrics, question, source)
            if self.study.protocol.paired and question.kind != "choice":
                metrics.comparisons.extend(self._iter_comparisons(question))
        return metrics

    def pair_ratings(
        self, question: Question, group: str, method: str, baseline: str
    ) -> RatingPairs:
        def index_by_scene(reader_name: str, source: str) -> dict[str, int]:
            return {  # Yes is option 0, and counts as the higher rating
                self.study.scene_ids[index]: rating if question.kind == "scale" else 1 - rating
                for index, rating in sorted(self._ratings[question.name][reader_name].items())
                if self.study.items[index].source == source
            }

        pairs: RatingPairs = {}
        for reader in self.study.readers:
            if group in (self.pooled_group, reader.group):
                baseline_ratings = index_by_scene(reader.name, baseline)
                for scene, rating in index_by_scene(reader.name, method).items():
                    if scene in baseline_ratings:
                        pairs.setdefault(reader.name, {})[scene] = rating, baseline_ratings[scene]
        return pairs

    def _select_ratings(self, question: Question, sources: Collection[str]) -> Ratings:
        """Omit the readers who rated no item of `sources`."""
        selected: Ratings = defaultdict(dict)
        for reader, reader_ratings in self._ratings[question.name].items():
            for index, rating in reader_ratings.items():
                if self.study.items[index].source in sources:
                    selected[reader][index] = rating
        return selected

    def _add_source_metrics(
        self, metrics: results.StudyMetrics, question: Question, source: str
    ) -> None:
        ratings = self._select_ratings(question, [source])
        yes_scores: Ratings = {}
        if YES in question.options:
            yes_key = dict.fromkeys(range(len(self.study.items)), YES)
            yes_scores = _score_ratings(question, ratings, yes_key)
        if question.kind == "yes-no":
            metrics.rates.extend(_iter_rates(question, source, yes_scores))
        if question.kind == "scale":
            for reader, reader_ratings in ratings.items():
                median = statistics.median(reader_ratings.values()) + 1
                metrics.medians.append(
                    results.MedianRating(question.name, source, reader, len(reader_ratings), median)
                )
        if source == WARM_UP:
            return
        agreement = _compute_agreement(question, source, ratings)
        metrics.agreement.append(agreement)
        key = {
            index: item.key[question.name]
            for index, item in enumerate(self.study.items)
            if item.source == source and question.name in item.key
        }
        key_scores = _score_ratings(question, ratings, key)
        metrics.accuracy.extend(_iter_rates(question, source, key_scores))
        scores = key_scores if key else yes_scores
        if question.box and scores:
            metrics.detection.append(_compute_tool_identification(scores, key, agreement))

    def _iter_comparisons(self, question: Question) -> Iterator[results.MethodComparison]:
        groups = dict.fromkeys(reader.group for reader in self.study.readers)
        for methods in combinations(self._sources, 2):
            rated_group_count = 0
            for group in groups:
                pairs = self.pair_ratings(question, group, *methods)
                if pairs:
                    rated_group_count += 1
                    yield _compare_methods(question, group, methods, pairs)
            if rated_group_count > 1:
                pairs = self.pair_ratings(question, self.pooled_group, *methods)
                yield _compare_methods(question, self.pooled_group, methods, pairs)


def _get_pooled_label(names: Collection[str]) -> str:
    """Return a label for the pooled row that differs from every one of `names`."""
    label = POOLED_LABEL
    while label in names:
        label += " (pooled)"
    return label


def _score_ratings(question: Question, ratings: Ratings, key: dict[int, str]) -> Ratings:
    """Score 1 where the selected option equals `key`, and omit the items that have no key."""
    options = question.options
    scores: Ratings = defaultdict(dict)
    for reader, reader_ratings in ratings.items():
        for index, rating in reader_ratings.items():
            if index in key:
                scores[reader][index] = options[rating] == key[index]
    return scores


def _iter_rates(question: Question, source: str, scores: Ratings) -> Iterator[results.Rate]:
    """Yield the rate pooled over readers, and then each reader's rate."""
    for label in [POOLED_LABEL, *scores] if scores else []:
        readers = list(scores) if label == POOLED_LABEL else [label]
        hit_count = sum(sum(scores[reader].values()) for reader in readers)
        counts_by_item = Counter(index for reader in readers for index in scores[reader])
        total = counts_by_item.total()
        rate = hit_count / total
        interval = compute_wilson_interval(rate, compute_effective_count(counts_by_item.values()))
        yield results.Rate(question.name, source, label, hit_count, total, rate, interval)


def _compute_tool_identification(
    scores: Ratings, key: dict[int, str], agreement: results.Agreement
) -> results.ToolIdentification:
    rates = [statistics.fmean(reader_scores.values()) for reader_scores in scores.values()]
    answer_counts = [len(reader_scores) for reader_scores in scores.values()]
    expected = [key.get(index) for index in set(chain(*scores.values()))]
    return results.ToolIdentification(
        agreement.question,
        agreement.source,
        with_tool=expected.count(YES) if key else None,
        without_tool=expected.count(NO) if key else None,
        mean=statistics.fmean(rates, answer_counts),
        sd=compute_weighted_sd(rates, answer_counts),
        kappa=agreement.cohen,
        readers=len(scores),
        answers=sum(answer_counts),
    )


def _compute_agreement(question: Question, source: str, ratings: Ratings) -> results.Agreement:
    category_count = len(question.options)
    is_scale = question.kind == "scale"
    ratings_by_item = defaultdict(list)
    for reader_ratings in ratings.values():
        for index, rating in reader_ratings.items():
            ratings_by_item[index].append(rating)
    kappas = {}
    item_counts = {}
    for (first_name, first), (second_name, second) in combinations(ratings.items(), 2):
        name = f"{first_name} and {second_name}"
        pairs = [(first[index], second[index]) for index in first if index in second]
        kappa = compute_cohen_kappa(pairs, category_count, is_scale)
        if pairs:
            item_counts[name] = len(pairs)
        if kappa is not None:
            kappas[name] = kappa
    weights = [item_counts[name] for name in kappas]
    return results.Agreement(
        question.name,
        source,
        is_weighted=is_scale,
        fleiss=compute_fleiss_kappa(list(ratings_by_item.values()), category_count, is_scale),
        cohen=statistics.fmean(kappas.values(), weights) if kappas else None,
        pairs=kappas,
        pair_items=item_counts,
        items=sum(len(item_ratings) > 1 for item_ratings in ratings_by_item.values()),
    )


def _compare_methods(
    question: Question, group: str, methods: tuple[str, str], pairs: RatingPairs
) -> results.MethodComparison:
    from scipy.stats import wilcoxon  # slow to import

    differences_by_scene = defaultdict(list)
    for reader_pairs in pairs.values():
        for scene, (rating, baseline_rating) in reader_pairs.items():
            differences_by_scene[scene].append(rating - baseline_rating)
    counts = Counter(chain(*differences_by_scene.values()))
    means = [mean for mean in map(statistics.fmean, differences_by_scene.values()) if mean != 0]
    return results.MethodComparison(
        question.name,
        group,
        *methods,
        better=sum(count for difference, count in counts.items() if difference > 0),
        equal=counts[0],
        worse=sum(count for difference, count in counts.items() if difference < 0),
        by_difference=dict(sorted(counts.items(), reverse=True)),
        scenes=len(differences_by_scene),
        p=float(wilcoxon(means).pvalue) if len(means) > 1 else None,
    )
