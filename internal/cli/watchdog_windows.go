package cli

// startWatchdog starts none here. The next start of an engine ends the guests of a process that was killed.
func startWatchdog() (dismiss func()) { return func() {} }
