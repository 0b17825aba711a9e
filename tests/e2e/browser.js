// Stands in for a user who approves the login at once.
await fetch(process.argv[2]);
