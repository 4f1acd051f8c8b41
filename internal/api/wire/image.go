package wire

// Config is what a version is built from, in the form that the API takes and echoes.
type Config struct {
	BaseImageARN      string             `json:"baseImageArn"`
	BaseImageVersion  string             `json:"baseImageVersion"`
	BuildRoleARN      string             `json:"buildRoleArn"`
	Description       *string            `json:"description"`
	CodeArtifact      CodeArtifact       `json:"codeArtifact"`
	Logging           *Logging           `json:"logging"`
	EgressConnectors  []string           `json:"egressNetworkConnectors"`
	CPUConfigurations []CPUConfiguration `json:"cpuConfigurations"`
	Resources         []Resources        `json:"resources"`
	OSCapabilities    []string           `json:"additionalOsCapabilities"`
	Hooks             *Hooks             `json:"hooks"`
	Environment       map[string]string  `json:"environmentVariables"`
	KMSKey            *string            `json:"kmsKeyIdentifier,omitempty"`
}

// CodeArtifact is where the zip is.
type CodeArtifact struct {
	URI string `json:"uri"`
}

// UploadScheme begins the URI of a zip that came with its deployment. The rest tells one zip from another.
const UploadScheme = "upload://"

// Logging is a union.
type Logging struct {
	Disabled   *struct{} `json:"disabled,omitempty"`
	CloudWatch *struct {
		LogGroup  *string `json:"logGroup"`
		LogStream *string `json:"logStream"`
	} `json:"cloudWatch,omitempty"`
}

type CPUConfiguration struct {
	Architecture string `json:"architecture"`
}

type Resources struct {
	MemoryMiB int `json:"minimumMemoryInMiB"`
}

type Hooks struct {
	Port    *uint16       `json:"port"`
	Runtime *RuntimeHooks `json:"microvmHooks"`
	Image   *ImageHooks   `json:"microvmImageHooks"`
}

// RuntimeHooks are those of a MicroVM.
type RuntimeHooks struct {
	Run              *string `json:"run"`
	RunSeconds       *int    `json:"runTimeoutInSeconds"`
	Resume           *string `json:"resume"`
	ResumeSeconds    *int    `json:"resumeTimeoutInSeconds"`
	Suspend          *string `json:"suspend"`
	SuspendSeconds   *int    `json:"suspendTimeoutInSeconds"`
	Terminate        *string `json:"terminate"`
	TerminateSeconds *int    `json:"terminateTimeoutInSeconds"`
}

// ImageHooks are those of a build.
type ImageHooks struct {
	Ready           *string `json:"ready"`
	ReadySeconds    *int    `json:"readyTimeoutInSeconds"`
	Validate        *string `json:"validate"`
	ValidateSeconds *int    `json:"validateTimeoutInSeconds"`
}
