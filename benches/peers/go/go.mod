module plainsail-peers

go 1.25
