// Package sandpit holds the source of sandpit's helper programs, which
// only the top of the module can embed. It is of no use to other modules.
package sandpit

import "embed"

// HelperSource is a module in which cmd/sandpit-runsc, cmd/sandpit-guest and cmd/sandpit-helper build.
//
//go:embed go.mod go.sum cmd/sandpit-runsc cmd/sandpit-guest cmd/sandpit-helper all:gvisor
//go:embed internal/guest internal/util/bounded internal/util/fsutil internal/util/processor internal/util/relay internal/runtime/gvisor/sentry internal/runtime/layers
var HelperSource embed.FS
