// What differs between two lists of strings, by Myers's algorithm.

const MOST_EDITS = 2000; // Beyond this, all between the common ends counts as replaced.

// Returns pairs of places in `old` and `now`, in order. One that is missing from a side has -1.
export function align(old, now) {
  let [head, tail] = [0, 0];
  const shorter = Math.min(old.length, now.length);
  while (head < shorter && old[head] === now[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  const middle = common(old.slice(head, old.length - tail), now.slice(head, now.length - tail));
  const same = [
    ...Array.from({ length: head }, (_, n) => [n, n]),
    ...middle.map(([a, b]) => [a + head, b + head]),
    ...Array.from({ length: tail + 1 }, (_, n) => [old.length - tail + n, now.length - tail + n]),
  ];
  const pairs = [];
  let [a, b] = [0, 0];
  for (const [nextA, nextB] of same) {
    while (a < nextA) pairs.push([a++, -1]);
    while (b < nextB) pairs.push([-1, b++]);
    pairs.push([a++, b++]);
  }
  return pairs.slice(0, -1); // The last pair lies past both ends.
}

// Returns the places of a longest common subsequence.
function common(old, now) {
  // For each number of edits, how far into `old` each diagonal has come.
  const rounds = [];
  const comesFromAbove = (edits, n) => n === 0 || (n < edits && rounds[edits - 1][n - 1] < rounds[edits - 1][n]);
  const startOf = (edits, n) =>
    !edits ? 0 : comesFromAbove(edits, n) ? rounds[edits - 1][n] : rounds[edits - 1][n - 1] + 1;
  const diagonal = (edits, n) => 2 * n - edits;

  function retrace(edits, n) {
    const found = [];
    for (; edits >= 0; edits--) {
      for (let a = rounds[edits][n] - 1; a >= startOf(edits, n); a--) found.push([a, a - diagonal(edits, n)]);
      if (edits && !comesFromAbove(edits, n)) n--;
    }
    return found.reverse();
  }

  for (let edits = 0; edits <= MOST_EDITS; edits++) {
    rounds.push(new Int32Array(edits + 1));
    for (let n = 0; n <= edits; n++) {
      let a = startOf(edits, n);
      let b = a - diagonal(edits, n);
      while (a < old.length && b < now.length && old[a] === now[b]) [a, b] = [a + 1, b + 1];
      rounds[edits][n] = a;
      if (a >= old.length && b >= now.length) return retrace(edits, n);
    }
  }
  return [];
}
