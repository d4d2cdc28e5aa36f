"""What bench/gpu runs: `bundle` packs, `machine` sets the bundle up where it has been copied,
`parts` plans the jobs, `conduct` runs them, `outcome` judges them, and `rows` shows them."""
