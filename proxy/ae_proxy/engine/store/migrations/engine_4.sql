-- The function is in engine/store/__init__.py. SQLite's own refuse the infinities in this JSON.
UPDATE tuners SET state = tuner_state_4(state);
