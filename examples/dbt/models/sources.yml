sources:
  - name: shop
    schema: "{{ var('namespace', 'shop') }}"
    tables:
      - name: orders
      - name: orders__items
