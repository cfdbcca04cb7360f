"""Works out the demo's answer without a model, to compare with."""

import csv
import sys
from statistics import mean

with open(sys.argv[1], newline="") as file:
    rows = [row for row in csv.DictReader(file) if row["island"] == "Dream"]
print(f"The right answer is {mean(float(row['body_mass_g']) for row in rows):.2f}.")
