package tcp

// EndTimeWait does now what the end of TIME_WAIT would, if the endpoint is in that state and its owner has closed it.
func (e *Endpoint) EndTimeWait() {
	e.mu.Lock()
	waiting := e.closed && e.EndpointState() == StateTimeWait
	e.mu.Unlock()
	if waiting {
		e.timeWaitTimerExpired()
	}
}
