package wire

// MaxForks is how many MicroVMs one fork may make.
const MaxForks = 100

// NoSnapshots names the refusal of a fork or a save by a runtime that cannot make one.
const NoSnapshots = "SnapshotsUnsupportedException"

// Fork asks for copies of a MicroVM.
type Fork struct {
	// Count is 1 if it is nil.
	Count       *int   `json:"count,omitempty"`
	Payload     string `json:"runHookPayload,omitempty"`
	Suspended   bool   `json:"suspended,omitempty"`
	ClientToken string `json:"clientToken,omitempty"`
	// Name is for a single copy.
	Name string `json:"name,omitempty"`
}

type Forks struct {
	MicroVMs []Child `json:"microvms"`
}

// Child is one of them. GetMicrovm tells the rest.
type Child struct {
	ID       string `json:"microvmId"`
	Endpoint string `json:"endpoint"`
	ImageARN string `json:"imageArn"`
}

// Save asks for a MicroVM to be made an image's latest version.
type Save struct {
	ImageName string `json:"imageName,omitempty"`
}

type Saved struct {
	ImageARN  string `json:"imageArn"`
	ImageName string `json:"imageName"`
	Version   string `json:"imageVersion"`
	// Temporary says that it ends with the server.
	Temporary bool `json:"temporary"`
}
