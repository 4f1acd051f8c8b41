package template

import (
	"cmp"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/config"
)

// imageProperties are all required by CloudFormation, even when empty, except for Tags.
type imageProperties struct {
	Name                     string
	BaseImageArn             string
	BaseImageVersion         string
	BuildRoleArn             expression
	Description              expression
	CodeArtifact             codeArtifact
	Logging                  logging
	EgressNetworkConnectors  []string
	CPUConfigurations        []cpuConfiguration `json:"CpuConfigurations"`
	Resources                []imageResources
	AdditionalOsCapabilities []string
	Hooks                    hooks
	EnvironmentVariables     []pair
	Tags                     []pair `json:",omitempty"`
}

type codeArtifact struct {
	URI expression `json:"Uri"`
}

type logging struct {
	CloudWatch cloudWatchLogging `json:",omitzero"`
	Disabled   bool              `json:",omitzero"`
}

type cloudWatchLogging struct {
	LogGroup string
}

type cpuConfiguration struct {
	Architecture string
}

type imageResources struct {
	MinimumMemoryInMiB int
}

type hooks struct {
	Port              int          `json:",omitzero"`
	MicrovmImageHooks imageHooks   `json:",omitzero"`
	MicrovmHooks      runtimeHooks `json:",omitzero"`
}

type imageHooks struct {
	Ready                    string `json:",omitzero"`
	ReadyTimeoutInSeconds    int    `json:",omitzero"`
	Validate                 string `json:",omitzero"`
	ValidateTimeoutInSeconds int    `json:",omitzero"`
}

type runtimeHooks struct {
	Run                       string `json:",omitzero"`
	RunTimeoutInSeconds       int    `json:",omitzero"`
	Resume                    string `json:",omitzero"`
	ResumeTimeoutInSeconds    int    `json:",omitzero"`
	Suspend                   string `json:",omitzero"`
	SuspendTimeoutInSeconds   int    `json:",omitzero"`
	Terminate                 string `json:",omitzero"`
	TerminateTimeoutInSeconds int    `json:",omitzero"`
}

var architectures = map[config.Architecture]string{config.ARM64: "ARM_64", config.X8664: "X86_64"}

func (s *stack) addImage(sandbox *config.Sandbox) {
	image := imageProperties{
		Name:             sandbox.ImageName,
		BaseImageArn:     arn.BaseImage(s.service.Region),
		BaseImageVersion: cmp.Or(sandbox.BaseImageVersion, s.inputs.BaseImageVersion),
		BuildRoleArn:     s.addBuildRole(sandbox),
		Description:      valueOf(config.Value{Text: sandbox.Description, Intrinsic: sandbox.DescriptionIntrinsic}),
		CodeArtifact:     codeArtifact{s.artifactURI(sandbox)},
		Logging:          logging{Disabled: true},
		// The build needs the internet, even if the MicroVMs will be in a VPC.
		EgressNetworkConnectors:  []string{arn.ManagedConnector(s.service.Region, arn.InternetEgress)},
		CPUConfigurations:        []cpuConfiguration{{architectures[sandbox.Architecture]}},
		Resources:                []imageResources{{sandbox.MinimumMemory}},
		AdditionalOsCapabilities: []string{},
		Hooks:                    hooksOf(sandbox.Hooks),
		EnvironmentVariables:     pairsOf(sandbox.Environment),
		Tags:                     pairsOf(sandbox.Tags),
	}
	if sandbox.AllCapabilities {
		image.AdditionalOsCapabilities = []string{"ALL"}
	}
	var dependsOn []string
	if logs := sandbox.Observability.Logs; logs.Enabled {
		image.Logging = logging{CloudWatch: cloudWatchLogging{logs.LogGroup}}
		// Otherwise the build would create the group first, and the stack then could not.
		dependsOn = []string{logGroupID(sandbox)}
	}
	s.addResource(ImageID(sandbox), resource{Type: TypeImage, Properties: image, DependsOn: dependsOn})
	s.addOutput(ImageOutput(sandbox), "The image of the sandbox "+sandbox.ImageName+", to pass to RunMicrovm", ref{ImageID(sandbox)})
}

func (s *stack) artifactURI(sandbox *config.Sandbox) expression {
	if sandbox.InS3() {
		return sandbox.Artifact
	}
	key := ArtifactKey(s.service, sandbox, s.inputs.ArtifactHashes[sandbox.Name])
	if s.inputs.BucketInStack {
		return sub{"s3://" + s.bucketName() + "/" + escapeSub(key)}
	}
	return "s3://" + s.inputs.Bucket + "/" + key
}

func hooksOf(given config.Hooks) hooks {
	var h hooks
	image, runtime := &h.MicrovmImageHooks, &h.MicrovmHooks
	image.Ready, image.ReadyTimeoutInSeconds = hookOf(given.Ready)
	image.Validate, image.ValidateTimeoutInSeconds = hookOf(given.Validate)
	runtime.Run, runtime.RunTimeoutInSeconds = hookOf(given.Run)
	runtime.Resume, runtime.ResumeTimeoutInSeconds = hookOf(given.Resume)
	runtime.Suspend, runtime.SuspendTimeoutInSeconds = hookOf(given.Suspend)
	runtime.Terminate, runtime.TerminateTimeoutInSeconds = hookOf(given.Terminate)
	if h != (hooks{}) {
		h.Port = given.Port
	}
	return h
}

func hookOf(hook config.Hook) (state string, timeoutSeconds int) {
	if !hook.Enabled {
		return "", 0
	}
	return "ENABLED", hook.TimeoutSeconds
}
