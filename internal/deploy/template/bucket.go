package template

type bucketProperties struct {
	BucketEncryption               bucketEncryption
	VersioningConfiguration        *bucketVersioning  `json:",omitempty"`
	PublicAccessBlockConfiguration *publicAccessBlock `json:",omitempty"`
	Tags                           []pair             `json:",omitempty"`
}

type bucketEncryption struct {
	ServerSideEncryptionConfiguration []encryptionRule
}

type encryptionRule struct {
	ServerSideEncryptionByDefault defaultEncryption
}

type defaultEncryption struct {
	SSEAlgorithm string
}

type bucketVersioning struct {
	Status string
}

type publicAccessBlock struct {
	BlockPublicAcls, BlockPublicPolicy, IgnorePublicAcls, RestrictPublicBuckets bool
}

type bucketPolicyProperties struct {
	Bucket         ref
	PolicyDocument policyDocument
}

// bucketName returns the deployment bucket's name for use in a [sub].
func (s *stack) bucketName() string {
	if s.inputs.BucketInStack {
		return "${" + BucketID + "}"
	}
	return escapeSub(s.inputs.Bucket)
}

// addBucket adds the deployment bucket's output and, if it is in the stack, its resources.
func (s *stack) addBucket() {
	if !s.inputs.BucketInStack {
		s.addOutput(BucketOutput, "", s.inputs.Bucket)
		return
	}
	s.addOutput(BucketOutput, "", ref{BucketID})

	settings := s.service.Deployment.Bucket
	bucket := bucketProperties{
		BucketEncryption: bucketEncryption{[]encryptionRule{{defaultEncryption{"AES256"}}}},
		Tags:             pairsOf(settings.Tags),
	}
	if settings.Versioning {
		bucket.VersioningConfiguration = &bucketVersioning{"Enabled"}
	}
	if settings.BlockPublicAccess {
		bucket.PublicAccessBlockConfiguration = &publicAccessBlock{true, true, true, true}
	}
	s.addResource(BucketID, resource{Type: TypeBucket, Properties: bucket})

	if settings.SkipPolicy {
		return
	}
	s.addResource(BucketPolicyID, resource{Type: TypeBucketPolicy, Properties: bucketPolicyProperties{
		Bucket: ref{BucketID},
		PolicyDocument: newPolicy(statement{
			Effect: "Deny", Principal: "*", Action: "s3:*",
			Resource:  []sub{s3ARN(s.bucketName() + "/*"), s3ARN(s.bucketName())},
			Condition: condition{"Bool": {"aws:SecureTransport": false}},
		}),
	}})
}
