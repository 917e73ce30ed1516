"""The bench model: what lies between the light on the object and the numbers in the buckets.

    buckets = clip(response * (gain × light) + background + noise), late by a lag

`search.find_bench` admits each part on evidence, and `correction` leaves an ordinary measurement.
"""
