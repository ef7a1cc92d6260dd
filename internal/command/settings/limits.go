package settings

// maxHandover fits both the buffer of intercept.TakeOver and one variable.
const maxHandover = 60 << 10
