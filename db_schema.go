package queue

// SchemaName lets queuetest, which runs statements of its own, follow [InSchema].
func (d schemaDB) SchemaName() string { return d.name }
