"""When each VM type will run out, if demand goes on as it has."""
