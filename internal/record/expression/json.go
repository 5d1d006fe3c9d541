package expression

// ParseJSON returns a document as expressions see it, for a [Decoder] that has turned a value into JSON.
func ParseJSON(document []byte) (any, error) { return parseJSON(string(document)) }

// JSON returns the result as compact JSON. Unlike with [Program.Bytes], text is in quotes and null is null.
func (p *Program) JSON(v *View) ([]byte, error) {
	result, err := p.Eval(v)
	if err != nil {
		return nil, err
	}
	b, err := appendJSON(nil, result, 0)
	if err != nil {
		return nil, p.reject(err.Error())
	}
	return b, nil
}
