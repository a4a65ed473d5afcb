#!/bin/sh
# Called as: evaluate.sh --output-file F --program-dir D, within D.
set -e
"${CXX:-c++}" -std=c++17 -O1 -o sort src/main.cpp src/sort.cpp
result=$(./sort)
echo "$result" > "$2"
