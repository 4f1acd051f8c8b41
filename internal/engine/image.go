package engine

import (
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/snapshot"
)

// Image is a built image with its settings: what a snapshot is taken of. Its JSON is a stored format.
type Image struct {
	ARN    string `json:"arn"`
	Name   string `json:"name"`
	Region string `json:"region"`
	// Version has AWS's form, such as "1.0".
	Version string `json:"version"`
	// Files are its root file system and its snapshot.
	Files snapshot.Image `json:"-"`
	// MidStartup says that the app listened on no port yet at the snapshot, so it may still have been starting.
	MidStartup bool `json:"-"`
	// App is the Dockerfile's command, with the image's variables after its own.
	App guest.App `json:"app"`
	// MemoryMiB is the baseline, one of AWS's five sizes.
	MemoryMiB int   `json:"memoryMiB"`
	Hooks     Hooks `json:"hooks"`
	// Startup follows the app's start, if there is an app.
	Startup Startup `json:"startup,omitzero"`
	// Egress may hold secrets, so it is not stored with the rest.
	Egress rules.Rules `json:"-"`
	// HasEgress is stored, so that an image whose rules have gone missing is not taken for one with none.
	HasEgress bool `json:"hasEgress,omitempty"`
	// Copied marks an image saved from a MicroVM, and OwesResume one whose app is owed a resume hook.
	Copied     bool `json:"copied,omitempty"`
	OwesResume bool `json:"asleep,omitempty"`
	// LogSource is what its output is kept under. The engine only carries it.
	LogSource string `json:"logSource"`
	// Bundle takes the place of Files in a fleet's records. The engine only carries it.
	Bundle Bundle `json:"bundle,omitzero"`
}

// Bundle names an image's files in a fleet's bucket. Its JSON is a stored format.
type Bundle struct {
	ID            string `json:"id"`
	DiskBytes     int64  `json:"diskBytes"`
	SnapshotBytes int64  `json:"snapshotBytes"`
	// CPUFeatures are those that its guest was started with. Every snapshot that descends from it needs them.
	CPUFeatures []string `json:"cpuFeatures"`
}

// spec gives the guest the variables that AWS does.
func (i Image) spec() runtime.Spec {
	app := i.App
	app.Env = append(app.Env[:len(app.Env):len(app.Env)],
		"AWS_REGION="+i.Region,
		"AWS_LAMBDA_MICROVM_IMAGE_ARN="+i.ARN,
		"AWS_LAMBDA_MICROVM_IMAGE_NAME="+i.Name,
		"AWS_LAMBDA_MICROVM_IMAGE_VERSION="+i.Version,
	)
	if i.Egress.SelfTerminate {
		app.Env = append(app.Env, "AWS_ENDPOINT_URL_LAMBDA_MICROVMS="+rules.APIEndpoint)
	}
	return runtime.Spec{
		Disk: i.Files.Disk(),
		App:  app,
		Size: i.Size(),
	}
}

// Size is what AWS gives a guest: four times the baseline.
func (i Image) Size() runtime.Size {
	return runtime.Size{MemoryMiB: 4 * i.MemoryMiB, CPUs: i.MemoryMiB / 512, DiskGiB: max(8, i.MemoryMiB/256)}
}
