package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// FirstX86Base is the first base version that has both architectures.
const FirstX86Base = "3"

const (
	ARM = "ARM_64"
	X86 = "X86_64"
)

const defaultMemoryMiB = 2048

var memorySizes = []int{512, 1024, 2048, 4096, 8192}

func engineHooks(h *Hooks) engine.Hooks {
	hooks := engine.Hooks{Timeouts: map[engine.HookName]time.Duration{}}
	if h == nil {
		return hooks
	}
	hooks.Port = *cmp.Or(h.Port, new(uint16))
	add := func(name engine.HookName, state *string, seconds *int) {
		if state != nil && *state == "ENABLED" {
			hooks.Timeouts[name] = time.Duration(*cmp.Or(seconds, new(int))) * time.Second
		}
	}
	image, runtime := cmp.Or(h.Image, &ImageHooks{}), cmp.Or(h.Runtime, &RuntimeHooks{})
	add(engine.HookReady, image.Ready, image.ReadySeconds)
	add(engine.HookValidate, image.Validate, image.ValidateSeconds)
	add(engine.HookRun, runtime.Run, runtime.RunSeconds)
	add(engine.HookResume, runtime.Resume, runtime.ResumeSeconds)
	add(engine.HookSuspend, runtime.Suspend, runtime.SuspendSeconds)
	add(engine.HookTerminate, runtime.Terminate, runtime.TerminateSeconds)
	return hooks
}

// WithDefaults fills in the members that AWS echoes even when they were left out.
func (c Config) WithDefaults(region string) Config {
	c.BaseImageVersion = strings.TrimSuffix(cmp.Or(c.BaseImageVersion, arn.BaseVersions[0]), ".0") + ".0"
	if len(c.EgressConnectors) == 0 {
		c.EgressConnectors = []string{arn.ManagedConnector(region, arn.InternetEgress)}
	}
	if len(c.Resources) == 0 {
		c.Resources = []Resources{{MemoryMiB: defaultMemoryMiB}}
	}
	return c
}

// check applies AWS's rules, beyond those of shape, to a Config that has its defaults.
func (c Config) check(region string) error {
	return cmp.Or(checkArtifact(c.CodeArtifact), c.checkSettings(region))
}

func checkArtifact(a CodeArtifact) error {
	if _, _, ok := a.Location(); !ok {
		return fault.Invalid.Errorf("CodeArtifact URI must be a valid S3 URI in the format: s3://<bucket>/<key>")
	}
	return nil
}

func (c Config) checkSettings(region string) error {
	baseVersion := strings.TrimSuffix(c.BaseImageVersion, ".0")
	switch memory := c.Resources[0].MemoryMiB; {
	case c.BaseImageARN != arn.BaseImage(region):
		return fault.Invalid.Errorf("Managed VMI not found: %s", c.BaseImageARN)
	case !slices.Contains(arn.BaseVersions, baseVersion):
		return fault.Invalid.Errorf("No managed MicroVM Image with arn %s and version %s is available", c.BaseImageARN, baseVersion)
	case slices.Contains(c.architectures(), X86) && baseVersion < FirstX86Base:
		return fault.Invalid.Errorf("The architecture %s is not supported by version %s of base MicroVM image %s.", X86, baseVersion, c.BaseImageARN)
	case !slices.Contains(memorySizes, memory):
		return fault.Invalid.Errorf("The requested memory size of %d MiB is not supported by base MicroVM image %s. "+
			"Supported memory sizes in MiB are: [512, 1024, 2048, 4096, 8192].", memory, c.BaseImageARN)
	}
	for _, key := range slices.Sorted(maps.Keys(c.Environment)) {
		if key == "AWS_REGION" || strings.HasPrefix(key, "AWS_LAMBDA_MICROVM_") {
			return fault.Invalid.Errorf("Environment variable key '%s' is reserved", key)
		}
	}

	hooks := engineHooks(c.Hooks)
	needsReady := slices.ContainsFunc([]engine.HookName{engine.HookRun, engine.HookResume, engine.HookSuspend, engine.HookTerminate}, hooks.Enabled)
	switch {
	case needsReady && !hooks.Enabled(engine.HookReady):
		return fault.Invalid.Errorf("The ready (/ready) MicroVM image hook must be enabled when any MicroVM lifecycle hook (run, resume, suspend, or terminate) " +
			"is enabled. The ready hook signals when the application has finished initializing so the snapshot is taken in a ready state.")
	case len(hooks.Timeouts) > 0 && hooks.Port == 0:
		return fault.Invalid.Errorf("The hooks port must be specified when any hook is enabled.")
	}
	return nil
}

// checkApp refuses hooks that nothing would answer.
func (c Config) checkApp(additions Additions) error {
	if additions.Build.NoApp && len(engineHooks(c.Hooks).Timeouts) > 0 {
		return fault.Invalid.Errorf("The image is deployed with `command: none`, so no app would answer its hooks. Disable them, or deploy it with a command.")
	}
	return nil
}

func (c Config) architectures() []string {
	var names []string
	for _, cpu := range c.CPUConfigurations {
		names = append(names, cpu.Architecture)
	}
	if len(names) == 0 {
		return []string{ARM}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Image returns what a Config, with its defaults, says of an image. The rest comes from its Dockerfile.
func (c Config) Image(region, name string) engine.Image {
	image := engine.Image{
		ARN:       arn.Image(region, name),
		Name:      name,
		Region:    region,
		App:       guest.App{AllCapabilities: len(c.OSCapabilities) > 0},
		MemoryMiB: c.Resources[0].MemoryMiB,
		Hooks:     engineHooks(c.Hooks),
	}
	for _, key := range slices.Sorted(maps.Keys(c.Environment)) {
		image.App.Env = append(image.App.Env, key+"="+c.Environment[key])
	}
	return image
}
