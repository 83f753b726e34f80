"""On every public table, a default stream of the last fifth is as accurate as the batch."""

import pandas as pd
import pytest

# The target, and then any column that only names or orders the rows.
TABLES = """
abalone rings, adult income, airfare fare, airport_weather visib, baseball rbi, beijing_air pm25_in_6h time,
bike_hourly cnt, body_sensors activity person, breast_cancer_wisconsin class sample_code_number,
california_housing median_house_value, churn churn, college_scorecard earnings_med, computers price,
concrete compressive_strength, credit_default default ID, credit_scoring Status, deliveries time_to_delivery,
diamonds price, digit_views digit, email spam, flights arr_delay, gas_drift gas batch,
hotel_rates avg_price_per_room, hpc_jobs class, power_plant PE, psid_wages wage, qsar_biodegradation class,
road_sensors mean_speed_in_30min step, satellite classes, saratoga_houses price, spambase spam, storms wind,
texas_housing median, wine_quality_white quality
"""
BY_PREFIX = ("beijing_air", "body_sensors", "digit_views", "gas_drift", "road_sensors")


@pytest.mark.exhaustive
@pytest.mark.parametrize("words", [table.split() for table in TABLES.split(",")], ids=lambda words: words[0])
def test_in_file_order_and_shuffled(inline, shared_table, words):
    name, target, *dropped = words
    table = pd.read_csv(shared_table(name), sep=None, engine="python").drop(columns=dropped)
    flags = ["--partition", "prefix"] if name in BY_PREFIX else ["--agents", 4]
    flags += ["--target", target, "--test-size", 0, "--no-monitor", "--out", "run", "--overwrite"]
    for rows in (table, table.sample(frac=1, random_state=0)):
        cut = round(0.8 * len(rows))
        rows[:cut].to_csv("early.csv", index=False)
        rows[cut:].to_csv("late.csv", index=False)
        inline("run", "early.csv", *flags)
        for mode, out in (((), "batch.csv"), (("--stream",), "stream.csv")):
            inline("predict", "run", "late.csv", *mode, "--out", out)
        said, truth = (
            [pd.read_csv(out) for out in ("batch.csv", "stream.csv")],
            pd.read_csv("late.csv")[target],
        )
        if said[0].columns.str.startswith("probability_").any():
            batch, stream = ((own["prediction"].astype(str) != truth.astype(str)).mean() for own in said)
        else:
            batch, stream = ((own["prediction"] - truth).pow(2).mean() for own in said)
        assert said[1]["prediction"].notna().all() and stream <= 1.02 * batch
