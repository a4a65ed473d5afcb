// The address holds all that is chosen, so that links and the Back button work.

export const here = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function addressOf(place) {
  const given = Object.entries(place).filter(([, value]) => value !== undefined && value !== "");
  return `#${String(new URLSearchParams(given)).replaceAll("%2C", ",").replaceAll("%2F", "/")}`;
}

export const changed = (changes) => addressOf({ ...here(), ...changes });

export function go(changes) {
  location.hash = changed(changes);
}

// A program of the experiment that is shown opens in the view that is shown.
export function addressOfProgram({ experiment, id }) {
  const place = here();
  const stays = place.experiment === (experiment ?? place.experiment);
  return stays ? changed({ program: id, against: undefined }) : addressOf({ experiment, program: id });
}
