package catalog

import "strings"

// Config is what a version is built from. Its JSON is a stored format. For what its parts mean, see those of wire.Config.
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

type CodeArtifact struct {
	URI string `json:"uri"`
}

// Location returns the parts of an s3:// URI.
func (a CodeArtifact) Location() (bucket, key string, ok bool) {
	rest, isS3 := strings.CutPrefix(a.URI, "s3://")
	bucket, key, _ = strings.Cut(rest, "/")
	return bucket, key, isS3 && bucket != "" && key != ""
}

// IsUpload reports whether the zip came with its deployment, and is not in S3.
func (a CodeArtifact) IsUpload() bool { return strings.HasPrefix(a.URI, "upload://") }

type Logging struct {
	Disabled   *struct{} `json:"disabled,omitempty"`
	CloudWatch *struct {
		LogGroup  *string `json:"logGroup"`
		LogStream *string `json:"logStream"`
	} `json:"cloudWatch,omitempty"`
}

// IsDisabled is false for nil.
func (l *Logging) IsDisabled() bool { return l != nil && l.Disabled != nil }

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

type ImageHooks struct {
	Ready           *string `json:"ready"`
	ReadySeconds    *int    `json:"readyTimeoutInSeconds"`
	Validate        *string `json:"validate"`
	ValidateSeconds *int    `json:"validateTimeoutInSeconds"`
}
