package boot

import "gvisor.dev/gvisor/pkg/sentry/kernel"

// Kernel must follow Run, since a restore replaces the kernel.
func (l *Loader) Kernel() *kernel.Kernel {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.k
}
