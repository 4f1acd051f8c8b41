//go:build linux

package gvisor

import (
	"errors"
	"fmt"
	goruntime "runtime"
	"slices"
	"strings"

	"gvisor.dev/gvisor/pkg/cpuid"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// cpuFeaturesAnnotation has gVisor hide the processor's other features from a guest.
const cpuFeaturesAnnotation = "dev.gvisor.internal.cpufeatures"

// checkCPUFeatures refuses what gVisor would refuse only when it starts a guest.
func checkCPUFeatures(names []string) error {
	if len(names) > 0 && goruntime.GOARCH != "amd64" {
		return errors.New("--cpu-features: gVisor can hide features only on x86-64")
	}
	for _, name := range names {
		if _, known := cpuid.FeatureFromString(name); !known {
			return fmt.Errorf("--cpu-features: gVisor knows no feature %q\nGive names as in a worker's log, such as avx2", name)
		}
	}
	return nil
}

// CPUFeatures begins with the architecture. It leaves out those for running virtual machines, as gVisor's own check of a restore does.
func (r *Runtime) CPUFeatures() []string {
	cpuid.Initialize()
	names := slices.DeleteFunc(cpuid.HostFeatureSet().FeatureNames(), func(name string) bool {
		return name == "vmx" || name == "svm" || len(r.cpuFeatures) > 0 && !slices.Contains(r.cpuFeatures, name)
	})
	slices.Sort(names)
	return append([]string{goruntime.GOARCH}, names...)
}

func (r *Runtime) ProgramsDir() string { return programsDir(r.dir) }

func (r *Runtime) ProgramsOf(snapshotDir string) (string, error) {
	m, err := manifest.Read[guestConfig](snapshotDir)
	if err != nil {
		return "", err
	}
	if id := m.Config.Programs; id == "" || strings.Trim(id, "0123456789abcdef") != "" { // it may have come from another machine
		return "", fmt.Errorf("the snapshot in %s names its programs %.80q, which is not an id", snapshotDir, id)
	}
	return m.Config.Programs, nil
}

// configFor is that of a new guest.
func (r *Runtime) configFor(disk fsutil.Checksum, size runtime.Size) guestConfig {
	config := newGuestConfig(r.programs, disk, size)
	if len(r.cpuFeatures) > 0 {
		config.Spec.Annotations = map[string]string{cpuFeaturesAnnotation: strings.Join(r.cpuFeatures, ",")}
	}
	return config
}
