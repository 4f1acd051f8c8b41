// Package arn builds and parses the ARNs of MicroVM resources.
package arn

import (
	"slices"
	"strings"
)

const (
	// LocalAccount owns everything that sandpit runs itself.
	LocalAccount = "000000000000"
	// ManagedAccount is the account field in the ARNs of resources that AWS provides.
	ManagedAccount = "aws"
)

const (
	KindImage     = "microvm-image"
	KindConnector = "network-connector"
)

// The connectors that AWS manages.
const (
	HTTPIngress    = "HTTP_INGRESS"
	ShellIngress   = "SHELL_INGRESS"
	AllIngress     = "ALL_INGRESS"
	NoIngress      = "NO_INGRESS"
	InternetEgress = "INTERNET_EGRESS"
)

// BaseImageName is the only base that AWS has.
const BaseImageName = "al2023-1"

const managedConnectorPrefix = "aws-network-connector:"

// ARN is the name of a resource of AWS Lambda.
type ARN struct {
	Region, Account, Kind string
	// Name is all that follows the kind.
	Name string
}

// Parse reports false for anything but an ARN of AWS Lambda. One with no colon after its kind gets no Name.
func Parse(text string) (parsed ARN, ok bool) {
	parts := strings.SplitN(text, ":", 6)
	if len(parts) != 6 || parts[0] != "arn" || parts[2] != "lambda" {
		return parsed, false
	}
	kind, name, _ := strings.Cut(parts[5], ":")
	return ARN{parts[3], parts[4], kind, name}, true
}

func (a ARN) String() string {
	return strings.Join([]string{"arn", Partition(a.Region), "lambda", a.Region, a.Account, a.Kind, a.Name}, ":")
}

// Partition returns the part of AWS that a region is in.
func Partition(region string) string {
	for prefix, partition := range map[string]string{
		"cn-": "aws-cn", "us-gov-": "aws-us-gov", "eusc-": "aws-eusc",
		"us-iso-": "aws-iso", "us-isob-": "aws-iso-b", "eu-isoe-": "aws-iso-e", "us-isof-": "aws-iso-f",
	} {
		if strings.HasPrefix(region, prefix) {
			return partition
		}
	}
	return "aws"
}

// Image returns the ARN of a local image.
func Image(region, name string) string { return ARN{region, LocalAccount, KindImage, name}.String() }

// BaseImage returns the ARN of AWS's base image.
func BaseImage(region string) string {
	return ARN{region, ManagedAccount, KindImage, BaseImageName}.String()
}

// ImageName returns the name in an image's ARN, or else identifier as it is.
func ImageName(identifier string) string {
	if parsed, ok := Parse(identifier); ok && parsed.Kind == KindImage {
		return parsed.Name
	}
	return identifier
}

// ManagedConnector returns the ARN of one of AWS's own connectors.
func ManagedConnector(region, name string) string {
	return ARN{region, ManagedAccount, KindConnector, managedConnectorPrefix + name}.String()
}

// ManagedConnectorName is the reverse of ManagedConnector. It is empty for any other text.
func ManagedConnectorName(text string) string {
	parsed, _ := Parse(text)
	if name, ok := strings.CutPrefix(parsed.Name, managedConnectorPrefix); ok && parsed.Account == ManagedAccount && parsed.Kind == KindConnector {
		return name
	}
	return ""
}

// HasConnector reports whether a list of ARNs holds the managed connector of that name.
func HasConnector(connectors []string, name string) bool {
	return slices.ContainsFunc(connectors, func(text string) bool { return ManagedConnectorName(text) == name })
}

// BaseVersions are those of AWS's base image, newest first. They are only names here: the Dockerfile decides what is built.
var BaseVersions = []string{"3", "2", "1", "0"}
