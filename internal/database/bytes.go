package database

import "fmt"

// Bytes returns b as an argument that is null only if b is nil. Drivers
// disagree about a nil slice, and agree about this.
func Bytes(b []byte) any {
	if b == nil {
		return nil
	}
	return b
}

// Blob scans a column, and keeps null apart from empty, which a plain []byte
// does not with every driver. Each scan gives new bytes.
type Blob []byte

// Scan implements sql.Scanner.
func (b *Blob) Scan(src any) error {
	switch v := src.(type) {
	case nil:
		*b = nil
	case []byte:
		*b = append(make([]byte, 0, len(v)), v...)
	case string:
		*b = append(make([]byte, 0, len(v)), v...)
	default:
		return fmt.Errorf("a column of bytes holds a %T", src)
	}
	return nil
}
