package suggest

// maxGitFile bounds how much of git's index is kept in memory. That is enough for about 300,000 files.
const maxGitFile = 32 << 20
