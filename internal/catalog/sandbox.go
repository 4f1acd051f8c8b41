package catalog

import (
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/engine"
)

// ConfigOf returns what a sandbox's image is wherever it is built. The caller adds its artifact, role and environment.
func ConfigOf(sandbox *config.Sandbox, region string) Config {
	hooks := engine.Hooks{Port: uint16(sandbox.Hooks.Port), Timeouts: map[engine.HookName]time.Duration{}}
	for name, hook := range map[engine.HookName]config.Hook{
		engine.HookReady: sandbox.Hooks.Ready, engine.HookValidate: sandbox.Hooks.Validate,
		engine.HookRun: sandbox.Hooks.Run, engine.HookTerminate: sandbox.Hooks.Terminate,
		engine.HookSuspend: sandbox.Hooks.Suspend, engine.HookResume: sandbox.Hooks.Resume,
	} {
		if hook.Enabled {
			hooks.Timeouts[name] = time.Duration(hook.TimeoutSeconds) * time.Second
		}
	}
	c := Config{BaseImageARN: arn.BaseImage(region), Resources: []Resources{{MemoryMiB: sandbox.MinimumMemory}}, Hooks: HooksOf(hooks)}
	if sandbox.AllCapabilities {
		c.OSCapabilities = []string{"ALL"}
	}
	return c
}
