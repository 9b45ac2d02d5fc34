"""What all sources share: framing, decoding, masks, back-off."""
