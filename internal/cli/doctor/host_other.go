//go:build !linux

package doctor

import "context"

var hostChecks []check

func tryGVisor(context.Context) Finding { return Finding{Status: Skipped, Detail: "it needs Linux"} }

var tryVM, tryKVM = tryGVisor, tryGVisor

func tryFiles(string) error { return nil }
